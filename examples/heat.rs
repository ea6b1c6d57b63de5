//! Heat spreading through a plate whose edges are held at zero, by a five-point stencil.
//!
//! ```text
//! mpirun -n 4 heat
//! ```
//!
//! Each rank owns a tile with a halo around it. At every step it puts its edges straight from its
//! window into its neighbours' halos, columns by a strided layout, and waits for those neighbours
//! alone. The plate starts as a sine wave, whose exact decay checks the answer.

use std::f64::consts::PI;

use onesided::{Layout, Result, World};

const TILE: usize = 32;
/// The side of a tile with its halo.
const SIDE: usize = TILE + 2;
const STEPS: i32 = 50;
const DIFFUSION: f64 = 0.2;

fn main() -> Result<()> {
    onesided::run(|world| {
        let plate = Plate::new(world);
        let edges = plate.edges()?;
        let neighbours: Vec<usize> = edges.iter().map(|edge| edge.neighbour).collect();

        let mut tile = world.allocate::<f64>(SIDE * SIDE)?;
        tile.with_local(|cells| interior().for_each(|at| cells[at] = plate.wave(at)))?;

        for _ in 0..STEPS {
            tile.post(&neighbours, |_| {
                tile.start(&neighbours, |epoch| {
                    edges.iter().try_for_each(|Edge { neighbour, layout, from, to }| {
                        epoch.put(layout.at(*from).of(epoch.local()), *neighbour, layout.at(*to))
                    })
                })
            })?;
            tile.with_local(relax)?;
        }

        let decay = plate.decay().powi(STEPS);
        let cells = tile.local().to_vec();
        let right = interior().all(|at| (cells[at] - decay * plate.wave(at)).abs() < 1e-12);
        assert!(right, "the tile of rank {} strays from the exact solution", world.rank());

        tile.free()?;
        if world.rank() == 0 {
            let (height, width) = (plate.rows * TILE, plate.columns * TILE);
            println!("{height} x {width} cells keep {decay:.6} of their heat after {STEPS} steps");
        }
        Ok(())
    })
}

/// One step of the stencil.
fn relax(cells: &mut [f64]) {
    let old = cells.to_vec();
    for at in interior() {
        let around = old[at - 1] + old[at + 1] + old[at - SIDE] + old[at + SIDE];
        cells[at] += DIFFUSION * (around - 4.0 * old[at]);
    }
}

fn cell(row: usize, column: usize) -> usize {
    row * SIDE + column
}

fn interior() -> impl Iterator<Item = usize> {
    (1..=TILE).flat_map(|row| (1..=TILE).map(move |column| cell(row, column)))
}

/// Cells that go from this tile into a neighbour's halo.
struct Edge {
    neighbour: usize,
    layout: Layout<f64>,
    from: usize,
    to: usize,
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
        let (across, down) = (Layout::contiguous(TILE)?, Layout::strided(TILE, 1, SIDE as isize)?);
        let Self { rows, columns, row, column } = *self;
        let sides = [
            (row.wrapping_sub(1), column, &across, cell(1, 1), cell(TILE + 1, 1)),
            (row + 1, column, &across, cell(TILE, 1), cell(0, 1)),
            (row, column.wrapping_sub(1), &down, cell(1, 1), cell(1, TILE + 1)),
            (row, column + 1, &down, cell(1, TILE), cell(1, 0)),
        ];
        let inside = sides.into_iter().filter(|&(row, column, ..)| row < rows && column < columns);
        let edges = inside.map(|(row, column, layout, from, to)| Edge {
            neighbour: row * columns + column,
            layout: layout.clone(),
            from,
            to,
        });
        Ok(edges.collect())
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
