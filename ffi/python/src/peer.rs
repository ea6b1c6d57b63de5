//! Agents that this one has connected to.

use onesided::raw;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::array::Any;
use crate::error::OrRaise;
use crate::exit::{Exit, context_manager};
use crate::settings::{self, Mode, Timeout};
use crate::transfer::Blocks;
use crate::wait::blocking;

/// Another agent, with the regions that its metadata has named. `Agent.connect` makes it. As a context
/// manager, it closes on exit.
#[pyclass(frozen, module = "onesided")]
pub(crate) struct Peer(pub raw::Peer);

#[pymethods]
impl Peer {
    /// The name of the agent that some metadata describes. It asks nobody.
    #[staticmethod]
    fn name_in(py: Python<'_>, metadata: PyBackedBytes) -> PyResult<String> {
        raw::Peer::name_in(&metadata).or_raise(py)
    }

    /// The name that it gives itself.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// False once it is known to have ended, or has been closed here.
    #[getter]
    fn is_connected(&self) -> bool {
        self.0.is_connected()
    }

    /// The address that each of its regions has in its own process, and its bytes. The lowest is first.
    #[getter]
    fn regions(&self) -> Vec<(usize, usize)> {
        self.0.regions().into_iter().map(|region| (region.start, region.len())).collect()
    }

    /// Adds the regions in later metadata of the same agent, and forgets those that it has revoked.
    #[pyo3(signature = (metadata, *, timeout = None))]
    fn update(&self, py: Python<'_>, metadata: PyBackedBytes, timeout: Timeout) -> PyResult<()> {
        let wait = settings::wait(py, None, timeout)?;
        blocking(py, || self.0.update(&metadata, wait))
    }

    /// As `Agent.blocks`, in its regions, for the remote side of transfers.
    #[pyo3(signature = (addresses, lengths, *, counts = None, strides = None))]
    fn blocks(
        &self,
        addresses: &Any<'_>,
        lengths: &Any<'_>,
        counts: Option<&Any<'_>>,
        strides: Option<&Any<'_>>,
    ) -> PyResult<Blocks> {
        Blocks::of_columns((addresses, lengths, counts, strides), |runs| self.0.blocks(runs))
    }

    /// Sends it a notification of at most 16 MiB, which arrives after those sent before. It waits only
    /// while the peer has yet to take its `in_flight` bytes of earlier ones. After a timeout or Ctrl-C
    /// nothing has been sent.
    #[pyo3(signature = (payload, *, timeout = None))]
    fn notify(&self, py: Python<'_>, payload: PyBackedBytes, timeout: Timeout) -> PyResult<()> {
        let wait = settings::wait(py, None, timeout)?;
        blocking(py, || self.0.notify(&payload, wait))
    }

    /// Waits until the notifications so far are in its inbox.
    #[pyo3(signature = (*, mode = None, timeout = None))]
    fn flush(&self, py: Python<'_>, mode: Mode, timeout: Timeout) -> PyResult<()> {
        let wait = settings::wait(py, mode, timeout)?;
        blocking(py, || self.0.flush(wait))
    }

    /// Takes no more transfers or notifications, and waits for those so far. After a timeout or Ctrl-C
    /// it may be called again. If only reads without a notification are left at the timeout, they fail.
    #[pyo3(signature = (*, timeout = None))]
    fn close(&self, py: Python<'_>, timeout: Timeout) -> PyResult<()> {
        let wait = settings::wait(py, None, timeout)?;
        blocking(py, || self.0.close(wait))
    }

    /// Closes it without waiting. What is under way fails with the kind "cancelled".
    fn abort(&self, py: Python<'_>) {
        py.detach(|| self.0.abort());
    }
}

context_manager!(Peer, |peer, py, exit| {
    let ended = exit.end(py, |wait| blocking(py, || peer.0.close(wait)));
    if exit != Exit::Clean {
        peer.abort(py);
    }
    ended
});
