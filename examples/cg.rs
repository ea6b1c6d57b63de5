//! The conjugate-gradient method, on Poisson's equation over a square grid.
//!
//! ```text
//! mpirun -n 4 cg
//! ```
//!
//! Each rank has some rows of a sparse matrix, and those entries of each vector. The product with
//! the matrix gathers the entries that its rows touch from an array, and a dot product is an
//! allreduce. Given serial versions of those two, the same solver checks the answer.

use onesided::{Distribution, Op, Result};

const SIDE: usize = 24;
const UNKNOWNS: usize = SIDE * SIDE;
const TOLERANCE: f64 = 1e-9;

fn main() -> Result<()> {
    onesided::run(|world| {
        let mut shared = world.array::<f64>(UNKNOWNS, Distribution::Block)?;
        let rows: Vec<usize> = shared.local_indices().collect();
        let a = Matrix::poisson(&rows);
        let (x, iterations) = solve(
            &load(&rows),
            |p| {
                shared.sync_local(|mine| mine.copy_from_slice(p))?;
                Ok(a.times(&shared.gather(&a.columns)?.wait()?))
            },
            |u, v| world.allreduce(dot(u, v), Op::Sum),
        )?;

        let (x, expected) = (world.allgatherv(&x)?.concat(), solve_serially()?);
        let is_close = |(x, expected): (&f64, f64)| (x - expected).abs() < 1e-6;
        assert!(x.iter().zip(expected).all(is_close), "the solution differs from the serial one");
        if world.rank() == 0 {
            println!("{UNKNOWNS} unknowns match the serial solution after {iterations} iterations");
        }
        shared.free()
    })
}

/// Solves `A x = b`, given the products with `A` and of two vectors.
fn solve(
    b: &[f64],
    mut times_a: impl FnMut(&[f64]) -> Result<Vec<f64>>,
    dot: impl Fn(&[f64], &[f64]) -> Result<f64>,
) -> Result<(Vec<f64>, usize)> {
    let (mut x, mut r, mut p) = (vec![0.0; b.len()], b.to_vec(), b.to_vec());
    let (mut rr, mut iterations) = (dot(&r, &r)?, 0);
    while rr.sqrt() > TOLERANCE {
        assert!(iterations < UNKNOWNS, "the method does not converge");
        let ap = times_a(&p)?;
        let alpha = rr / dot(&p, &ap)?;
        x = axpy(alpha, &p, &x);
        r = axpy(-alpha, &ap, &r);
        let next = dot(&r, &r)?;
        p = axpy(next / rr, &p, &r);
        (rr, iterations) = (next, iterations + 1);
    }
    Ok((x, iterations))
}

fn solve_serially() -> Result<Vec<f64>> {
    let rows: Vec<usize> = (0..UNKNOWNS).collect();
    let a = Matrix::poisson(&rows);
    let times_a = |p: &[f64]| Ok(a.times(&Vec::from_iter(a.columns.iter().map(|&j| p[j]))));
    Ok(solve(&load(&rows), times_a, |u, v| Ok(dot(u, v)))?.0)
}

fn dot(u: &[f64], v: &[f64]) -> f64 {
    u.iter().zip(v).map(|(u, v)| u * v).sum()
}

fn axpy(a: f64, x: &[f64], y: &[f64]) -> Vec<f64> {
    x.iter().zip(y).map(|(x, y)| a * x + y).collect()
}

/// Some entries of the right-hand side.
fn load(rows: &[usize]) -> Vec<f64> {
    rows.iter().map(|&row| (row % 7) as f64).collect()
}

/// Some rows of a sparse matrix, compressed: row `i` is the entries `starts[i]..starts[i + 1]`.
struct Matrix {
    starts: Vec<usize>,
    columns: Vec<usize>,
    values: Vec<f64>,
}

impl Matrix {
    /// The five-point Laplacian, with the grid's edges held at zero.
    fn poisson(rows: &[usize]) -> Self {
        let mut matrix = Self { starts: vec![0], columns: Vec::new(), values: Vec::new() };
        for &row in rows {
            let (y, x) = (row / SIDE, row % SIDE);
            let stencil =
                [(y, x), (y.wrapping_sub(1), x), (y + 1, x), (y, x.wrapping_sub(1)), (y, x + 1)];
            for (j, i) in stencil.into_iter().filter(|&(j, i)| j < SIDE && i < SIDE) {
                matrix.columns.push(j * SIDE + i);
                matrix.values.push(if (j, i) == (y, x) { 4.0 } else { -1.0 });
            }
            matrix.starts.push(matrix.columns.len());
        }
        matrix
    }

    /// The product with a vector, given that vector's entry for each of `columns`.
    fn times(&self, entries: &[f64]) -> Vec<f64> {
        let rows = self.starts.windows(2).map(|ends| ends[0]..ends[1]);
        rows.map(|row| dot(&self.values[row.clone()], &entries[row])).collect()
    }
}
