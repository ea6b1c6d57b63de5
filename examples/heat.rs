//! Heat spreading through a plate whose edges are held at zero, by a five-point stencil.
//!
//! ```text
//! mpirun -n 4 heat
//! ```
//!
//! Each rank has a tile, and a window in which its four halos arrive. At every step it puts its
//! edges straight from the tile into its neighbours' windows, columns by a strided layout. While
//! they travel it computes its interior, and only its rim waits for the neighbours' notifications.
//! The plate starts as a sine wave, whose exact decay checks the answer.

use std::f64::consts::PI;

use onesided::{Layout, Result, Wait, World};

const TILE: usize = 32;
/// The side of a tile with its halo.
const SIDE: usize = TILE + 2;
const STEPS: usize = 50;
const DIFFUSION: f64 = 0.2;

fn main() -> Result<()> {
    onesided::run(|world| {
        let plate = Plate::new(world);
        let edges = plate.edges()?;
        let (interior, rim): (Vec<_>, Vec<_>) = cells().partition(|&at| is_interior(at));
        let (mut old, mut new) = (vec![0.0; SIDE * SIDE], vec![0.0; SIDE * SIDE]);
        cells().for_each(|at| old[at] = plate.wave(at));

        // A neighbour may be one step ahead, so odd and even steps each have halos and a counter.
        let halos = world.allocate::<f64>(2 * 4 * TILE)?.into_locked()?;
        for step in 0..STEPS {
            let turn = step % 2;
            let slot = |side: usize| (4 * turn + side) * TILE;
            halos.scope(|epoch| {
                for Edge { neighbour, side, layout, rim, .. } in &edges {
                    epoch.put_notify(layout.at(*rim).of(&old), *neighbour, slot(side ^ 1), turn)?;
                }
                // Small puts wait for company, unless they are sent off.
                world.progress();
                relax(&interior, &old, &mut new);
                Ok(())
            })?;

            halos.wait_notifications(turn, ((step / 2 + 1) * edges.len()) as u64, Wait::new())?;
            for Edge { side, halo, stride, .. } in &edges {
                for along in 0..TILE {
                    old[halo + along * stride] = halos.local().load(slot(*side) + along)?;
                }
            }
            relax(&rim, &old, &mut new);
            std::mem::swap(&mut old, &mut new);
        }

        let decay = plate.decay().powi(STEPS as i32);
        let right = cells().all(|at| (old[at] - decay * plate.wave(at)).abs() < 1e-12);
        assert!(right, "the tile of rank {} strays from the exact solution", world.rank());

        halos.unlock()?.free()?;
        if world.rank() == 0 {
            let (height, width) = (plate.rows * TILE, plate.columns * TILE);
            println!("{height} x {width} cells keep {decay:.6} of their heat after {STEPS} steps");
        }
        Ok(())
    })
}

/// One step of the stencil, for some cells.
fn relax(cells: &[usize], old: &[f64], new: &mut [f64]) {
    for &at in cells {
        let around = old[at - 1] + old[at + 1] + old[at - SIDE] + old[at + SIDE];
        new[at] = old[at] + DIFFUSION * (around - 4.0 * old[at]);
    }
}

fn cell(row: usize, column: usize) -> usize {
    row * SIDE + column
}

/// The tile without its halo.
fn cells() -> impl Iterator<Item = usize> {
    (1..=TILE).flat_map(|row| (1..=TILE).map(move |column| cell(row, column)))
}

/// Whether a cell has no neighbour in the halo.
fn is_interior(at: usize) -> bool {
    (2..TILE).contains(&(at / SIDE)) && (2..TILE).contains(&(at % SIDE))
}

/// A side of the tile that has a neighbour.
struct Edge {
    neighbour: usize,
    /// Top, bottom, left or right, so that `side ^ 1` is the opposite one.
    side: usize,
    /// The first cell that goes to the neighbour, and the first that comes from it.
    rim: usize,
    halo: usize,
    stride: usize,
    layout: Layout<f64>,
}

/// The grid of tiles, and this rank's place in it.
struct Plate {
    rows: usize,
    columns: usize,
    row: usize,
    column: usize,
}

impl Plate {
    /// The squarest grid that the number of ranks allows.
    fn new(world: &World) -> Self {
        let size = world.size();
        let rows = (1..=size.isqrt()).rfind(|&rows| size.is_multiple_of(rows)).unwrap_or(1);
        let columns = size / rows;
        Self { rows, columns, row: world.rank() / columns, column: world.rank() % columns }
    }

    fn edges(&self) -> Result<Vec<Edge>> {
        let Self { rows, columns, row, column } = *self;
        let sides = [
            (row.wrapping_sub(1), column, cell(1, 1), cell(0, 1), 1),
            (row + 1, column, cell(TILE, 1), cell(TILE + 1, 1), 1),
            (row, column.wrapping_sub(1), cell(1, 1), cell(1, 0), SIDE),
            (row, column + 1, cell(1, TILE), cell(1, TILE + 1), SIDE),
        ];
        let inside = (0..).zip(sides).filter(|&(_, (y, x, ..))| y < rows && x < columns);
        let edges = inside.map(|(side, (row, column, rim, halo, stride))| {
            let layout = Layout::strided(TILE, 1, stride as isize)?;
            Ok(Edge { neighbour: row * columns + column, side, rim, halo, stride, layout })
        });
        edges.collect()
    }

    /// The phase that the wave gains per cell, down and across.
    fn phases(&self) -> [f64; 2] {
        [self.rows, self.columns].map(|tiles| PI / (tiles * TILE + 1) as f64)
    }

    /// The starting temperature of a cell of this tile.
    fn wave(&self, at: usize) -> f64 {
        let [down, across] = self.phases();
        let (y, x) = (self.row * TILE + at / SIDE, self.column * TILE + at % SIDE);
        (down * y as f64).sin() * (across * x as f64).sin()
    }

    /// What one step multiplies the wave by.
    fn decay(&self) -> f64 {
        let [down, across] = self.phases();
        1.0 - 2.0 * DIFFUSION * (2.0 - down.cos() - across.cos())
    }
}
