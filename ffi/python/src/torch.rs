//! PyTorch's tensors and storages as numpy arrays.
//!
//! A reference keeps a storage alive, but not in place: `resize_` and `share_memory_` give it new
//! memory and free the old. So it is pinned for as long as one of these arrays exists.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use pyo3::exceptions::{PyBufferError, PyException, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;

use crate::array::{Any, Array, Keeper};
use crate::dlpack::on_a_device;
use crate::element::Element;

/// The methods through which `share_memory_` and `multiprocessing` move a storage.
const SHARING: [&str; 2] = ["_share_fd_cpu_", "_share_filename_cpu_"];
const SWAP: &str = "_swap_data_ptr_";

/// By the address of the storage's Python object, of which PyTorch keeps just one.
static PINS: Mutex<BTreeMap<usize, Weak<Pin>>> = Mutex::new(BTreeMap::new());

/// An array over the memory of a tensor or a storage. `None` for any other object.
pub(crate) fn view<'py>(object: &Any<'py>) -> PyResult<Option<Array<'py>>> {
    let py = object.py();
    let modules = py.import(intern!(py, "sys"))?.getattr(intern!(py, "modules"))?;
    let Ok(torch) = modules.get_item(intern!(py, "torch")) else { return Ok(None) };
    let is_storage = object.is_instance(&torch.getattr(intern!(py, "UntypedStorage"))?)?;
    if !is_storage && !object.is_instance(&torch.getattr(intern!(py, "Tensor"))?)? {
        return Ok(None);
    }
    let device = object.getattr(intern!(py, "device"))?;
    if device.getattr(intern!(py, "type"))?.ne("cpu")? {
        return Err(on_a_device(&format!("device {device}")));
    }
    let tensor = match is_storage {
        true => torch.call_method0("ByteTensor")?.call_method1("set_", (object,))?,
        false => object.call_method0(intern!(py, "detach"))?,
    };
    let dtype = tensor.getattr(intern!(py, "dtype"))?;
    let element = Element::given_as(&dtype)
        .map_err(|_| PyTypeError::new_err(format!("a window cannot hold {dtype}")))?;
    let array = pinned_array(&torch, &tensor, element).map_err(|raised| {
        let refusal =
            PyBufferError::new_err(format!("the tensor is not usable in place: {raised}"));
        if raised.is_instance_of::<PyException>(py) { refusal } else { raised }
    });
    array.map(Some)
}

fn pinned_array<'py>(
    torch: &Any<'py>,
    tensor: &Any<'py>,
    element: Element,
) -> PyResult<Array<'py>> {
    let py = tensor.py();
    let pin = Pin::of(torch, &tensor.call_method0(intern!(py, "untyped_storage"))?)?;
    // This checks that the storage is long enough, which it is not after a `resize_` that failed.
    let sizes =
        (tensor.getattr(intern!(py, "shape"))?, tensor.call_method0(intern!(py, "stride"))?);
    let mut tensor = tensor.call_method1(intern!(py, "as_strided"), sizes)?;
    if element.is_small_float() {
        let bits = torch.getattr(format!("uint{}", 8 * element.size()))?;
        tensor = tensor.call_method1(intern!(py, "view"), (bits,))?;
    }
    let array = tensor.call_method0(intern!(py, "numpy"))?;
    array.getattr(intern!(py, "base"))?.setattr(intern!(py, "_pin"), Keeper(Box::new(pin)))?;
    Ok(array.call_method1(intern!(py, "view"), (element.dtype(py)?,))?.cast_into()?)
}

/// Keeps a storage in place.
///
/// `Tensor.numpy` marks it as not resizable, for good. Where PyTorch can swap the memory of two
/// storages, the program's gets a borrowed pointer meanwhile, and the mark leaves with that.
struct Pin {
    storage: Py<PyAny>,
    /// The storage that owns the memory meanwhile.
    owner: Option<Py<PyAny>>,
}

impl Pin {
    fn of(torch: &Any<'_>, storage: &Any<'_>) -> PyResult<Option<Arc<Self>>> {
        let (py, key) = (storage.py(), storage.as_ptr().addr());
        let existing = || PINS.lock().get(&key).and_then(Weak::upgrade);
        if let Some(pin) = existing() {
            return Ok(Some(pin));
        }
        // Shared memory moves no further, and has to stay recognizable as such.
        if storage.call_method0(intern!(py, "is_shared"))?.is_truthy()? {
            return Ok(None);
        }
        let refuse = wrap_pyfunction!(refuse_to_move, py)?;
        let memory =
            (storage.call_method0("data_ptr")?, storage.getattr("device")?, storage.len()?);
        let borrowed =
            torch.getattr("_C")?.call_method1("_construct_storage_from_data_pointer", memory)?;
        // Another thread may have run until now, but none does from here on.
        if let Some(pin) = existing() {
            return Ok(Some(pin));
        }
        let swapped =
            storage.getattr_opt(SWAP)?.map(|swap| swap.call1((&borrowed,))).transpose()?;
        let owner = swapped.map(|_| borrowed.unbind());
        let pin = Arc::new(Self { storage: storage.clone().unbind(), owner });
        PINS.lock().insert(key, Arc::downgrade(&pin));
        SHARING.into_iter().try_for_each(|method| storage.setattr(method, &refuse))?;
        Ok(Some(pin))
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        Python::attach(|py| {
            let storage = self.storage.bind(py);
            PINS.lock().remove(&storage.as_ptr().addr());
            // An exception may be on its way up, which the calls below must not see.
            let passing = PyErr::take(py);
            SHARING.into_iter().for_each(|method| drop(storage.delattr(method)));
            if let Some(owner) = self.owner.take()
                && storage.call_method1(SWAP, (&owner,)).is_err()
            {
                std::mem::forget(owner);
            }
            passing.into_iter().for_each(|raised| raised.restore(py));
        });
    }
}

#[pyfunction]
#[pyo3(signature = (*_arguments))]
fn refuse_to_move(_arguments: &Any<'_>) -> PyResult<()> {
    Err(PyBufferError::new_err(
        "onesided is using this storage, so it cannot move; call share_memory_() beforehand",
    ))
}
