//! Lists of blocks, and the transfers that pick from them.

use std::sync::Arc;

use onesided::raw::{self, BlockRun};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::array::Any;
use crate::awaiting::Pending;
use crate::batch::Column;
use crate::error::OrRaise;
use crate::settings::{self, Mode, Timeout};
use crate::wait::blocking;

/// A numbered list of blocks in any regions of one agent. `Agent.blocks` or `Peer.blocks` makes it.
#[pyclass(frozen, module = "onesided")]
pub(crate) struct Blocks(raw::Blocks);

type Given<'a, 'py> = (&'a Any<'py>, &'a Any<'py>, Option<&'a Any<'py>>, Option<&'a Any<'py>>);

impl Blocks {
    /// The list that `check` makes of the runs.
    pub fn of_columns<'py>(
        (addresses, lengths, counts, strides): Given<'_, 'py>,
        check: impl FnOnce(&mut dyn Iterator<Item = BlockRun>) -> onesided::Result<raw::Blocks>,
    ) -> PyResult<Self> {
        let (py, addresses) = (addresses.py(), Column::of(addresses, "addresses")?);
        let runs = addresses.as_slice().len();
        let column = |values: &Any<'py>, name| {
            let column = Column::or_repeated(values, name, runs)?;
            match column.as_slice().len() {
                given if given == runs => Ok(column),
                given => Err(PyValueError::new_err(format!(
                    "there are {runs} addresses and {given} {name}"
                ))),
            }
        };
        let lengths = column(lengths, "lengths")?;
        let counts = counts.map(|counts| column(counts, "counts")).transpose()?;
        let strides = strides.map(|strides| column(strides, "strides")).transpose()?;
        let run = |index: usize| BlockRun {
            address: addresses.as_slice()[index],
            len: lengths.as_slice()[index],
            stride: strides.as_ref().unwrap_or(&lengths).as_slice()[index],
            count: counts.as_ref().map_or(1, |counts| counts.as_slice()[index]),
        };
        check(&mut (0..runs).map(run)).map(Self).or_raise(py)
    }
}

#[pymethods]
impl Blocks {
    fn __len__(&self) -> usize {
        self.0.len()
    }
}

/// Moves picked blocks between any regions of an agent and any of one peer, as one request. It can be
/// posted again whenever it is over, and awaited under asyncio. Dropping it cancels nothing.
#[pyclass(frozen, module = "onesided")]
pub(crate) struct Transfer(Arc<raw::Transfer>);

type Plan = fn(&raw::Blocks, &[usize], &raw::Blocks, &[usize]) -> onesided::Result<raw::Transfer>;

impl Transfer {
    fn new(
        plan: Plan,
        [local, remote]: [&Blocks; 2],
        [ours, theirs]: [&Any<'_>; 2],
    ) -> PyResult<Self> {
        let picks = (Column::of(ours, "local_picks")?, Column::of(theirs, "remote_picks")?);
        let planned = plan(&local.0, picks.0.as_slice(), &remote.0, picks.1.as_slice());
        Ok(Self(Arc::new(planned.or_raise(ours.py())?)))
    }
}

#[pymethods]
impl Transfer {
    /// Plans to copy block `remote_picks[i]` of `remote` to block `local_picks[i]` of `local`, for
    /// every `i`. The two must be equally long.
    #[staticmethod]
    fn read(
        local: &Blocks,
        local_picks: &Any<'_>,
        remote: &Blocks,
        remote_picks: &Any<'_>,
    ) -> PyResult<Self> {
        Self::new(raw::Transfer::read, [local, remote], [local_picks, remote_picks])
    }

    /// As `read`, in the other direction.
    #[staticmethod]
    fn write(
        local: &Blocks,
        local_picks: &Any<'_>,
        remote: &Blocks,
        remote_picks: &Any<'_>,
    ) -> PyResult<Self> {
        Self::new(raw::Transfer::write, [local, remote], [local_picks, remote_picks])
    }

    /// Starts it, and waits for no peer. The peer gets `notification` once all data has moved, and the
    /// transfer is over when that has arrived.
    #[pyo3(signature = (notification = None))]
    fn post(&self, py: Python<'_>, notification: Option<PyBackedBytes>) -> PyResult<()> {
        blocking(py, || match &notification {
            Some(payload) => self.0.post_and_notify(payload),
            None => self.0.post(),
        })
    }

    /// Whether it has finished. It does not block, and raises if the transfer has failed.
    fn test(&self, py: Python<'_>) -> PyResult<bool> {
        self.0.test().or_raise(py)
    }

    /// Waits until it has finished. After a timeout or Ctrl-C it may be called again.
    #[pyo3(signature = (*, mode = None, timeout = None))]
    fn wait(&self, py: Python<'_>, mode: Mode, timeout: Timeout) -> PyResult<()> {
        let wait = settings::wait(py, mode, timeout)?;
        blocking(py, || self.0.wait(wait))
    }

    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        let transfer = self.0.clone();
        let pending = Pending::new(async move { transfer.finished().await });
        py.import("onesided._awaiting")?
            .call_method1("finished", (pending,))?
            .call_method0("__await__")
    }

    /// Stops it. Once this returns, its blocks are no longer touched on either side. True if all its
    /// data had moved; only then is the peer notified. A stalled peer makes it time out for a write or
    /// on `rdma`, by default after two seconds, and it may then be called again.
    #[pyo3(signature = (*, timeout = None))]
    fn cancel(&self, py: Python<'_>, timeout: Timeout) -> PyResult<bool> {
        let wait = settings::wait(py, None, timeout)?;
        blocking(py, || self.0.cancel(wait))
    }

    /// Its size, and the times of its latest posting.
    fn stats(&self, py: Python<'_>) -> PyResult<TransferStats> {
        let stats = self.0.stats().or_raise(py)?;
        Ok(TransferStats {
            bytes: stats.bytes,
            pieces: stats.pieces,
            post_time: stats.post_time.as_secs_f64(),
            finish_time: stats.finish_time.map(|time| time.as_secs_f64()),
        })
    }
}

/// The figures of a transfer's latest posting.
#[pyclass(frozen, get_all, module = "onesided")]
#[derive(Debug)]
pub(crate) struct TransferStats {
    /// The bytes in all its blocks.
    bytes: usize,
    /// How many pairs of blocks are left once neighbours have been merged.
    pieces: usize,
    /// The seconds that it took to post.
    post_time: f64,
    /// The seconds from the start of the posting to its end, or None while it is under way.
    finish_time: Option<f64>,
}

#[pymethods]
impl TransferStats {
    fn __repr__(&self) -> String {
        format!("{self:?}")
    }
}
