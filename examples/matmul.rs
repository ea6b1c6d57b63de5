//! The product of two matrices, each an array of tiles over all ranks.
//!
//! ```text
//! mpirun -n 4 matmul
//! ```
//!
//! Each rank computes its own tile of `C = A B`, as a sum over panels of `A` and `B`. It gets them
//! from whoever owns them, and the next two travel while it multiplies these.

use onesided::{Array, Distribution, Result, World};

/// `A` is `M x K`, and `B` is `K x N`.
const M: usize = 90;
const K: usize = 100;
const N: usize = 70;
const PANEL: usize = 16;

fn main() -> Result<()> {
    onesided::run(|world| {
        let (a, b) = (matrix(world, [M, K], a_at)?, matrix(world, [K, N], b_at)?);
        let mut c = world.array::<f64>([M, N], Distribution::Block)?;
        let [rows, columns] = [0, 1].map(|axis| c.local_tile()[axis].clone());

        let get_panels = |k: usize| -> Result<_> {
            let inner = k.min(K)..K.min(k + PANEL);
            Ok((a.get([rows.clone(), inner.clone()])?, b.get([inner, columns.clone()])?))
        };
        c.sync_local(|tile| -> Result<()> {
            let mut next = get_panels(0)?;
            for k in (0..K).step_by(PANEL) {
                let (left, right) = std::mem::replace(&mut next, get_panels(k + PANEL)?);
                multiply_add(tile, &left.wait()?, &right.wait()?, columns.len());
            }
            Ok(())
        })??;

        if world.rank() == 0 {
            let product = c.get([0..M, 0..N])?.wait()?;
            let serial = |i, j| (0..K).map(|k| a_at(i, k) * b_at(k, j)).sum::<f64>();
            let is_right = (0..M * N).all(|at| product[at] == serial(at / N, at % N));
            assert!(is_right, "the product differs from the serial one");
            println!("a product of {M} x {K} by {K} x {N} matches the serial one");
        }
        [a, b, c].into_iter().try_for_each(Array::free)
    })
}

/// `c += a b`, in row-major order, where `b` and `c` have `n` columns.
fn multiply_add(c: &mut [f64], a: &[f64], b: &[f64], n: usize) {
    for (at, sum) in c.iter_mut().enumerate() {
        let (i, j, depth) = (at / n, at % n, b.len() / n);
        *sum += (0..depth).map(|k| a[i * depth + k] * b[k * n + j]).sum::<f64>();
    }
}

/// A matrix of which each rank fills in its own tile.
fn matrix(world: &World, shape: [usize; 2], entry: fn(usize, usize) -> f64) -> Result<Array<f64>> {
    let mut matrix = world.array(shape, Distribution::Block)?;
    let entries = matrix.local_indices().map(|at| entry(at / shape[1], at % shape[1]));
    matrix.sync_local(|tile| tile.copy_from_slice(&Vec::from_iter(entries)))?;
    Ok(matrix)
}

// The entries are small whole numbers, so that every order of summing gives the same result.

fn a_at(i: usize, k: usize) -> f64 {
    ((3 * i + k) % 11) as f64 - 5.0
}

fn b_at(k: usize, j: usize) -> f64 {
    ((k * j + k) % 13) as f64 - 6.0
}
