//! The attributes of windows, and their keys. A window is never duplicated, so nothing is copied.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::blame::Nobody;
use crate::entry::{at, entry};
use crate::failure::{Failure, Result, failure};
use crate::host::sys::*;
use crate::host::{ask, host, never_copy, to_fortran};

/// The keys that the program has not freed.
static KEYS: Mutex<BTreeMap<c_int, Arc<Key>>> = Mutex::new(BTreeMap::new());

pub type FortranDelete =
    unsafe extern "C" fn(*mut MPI_Fint, *mut MPI_Fint, *mut MPI_Aint, *mut MPI_Aint, *mut MPI_Fint);

pub enum Delete {
    C(MPI_Win_delete_attr_function),
    Fortran(FortranDelete),
}

/// Its number comes from the host, so that no key of a communicator or a datatype shares it.
struct Key {
    number: c_int,
    delete: Delete,
    state: MPI_Aint,
}

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: the number is from `create_key`, and no attribute uses it now.
        unsafe { host!(PMPI_Win_free_keyval(&mut self.number)) };
    }
}

/// An attribute as each language reads it. C sees a pointer to what Fortran has stored.
#[derive(Clone, Copy)]
pub struct Reading {
    pub c: *mut c_void,
    pub fortran: MPI_Aint,
}

pub enum Value {
    C(*mut c_void),
    Fortran(Box<MPI_Aint>),
}

pub struct Attributes {
    pub facts: Facts,
    /// In the order in which they were set.
    stored: Mutex<Vec<Attribute>>,
}

/// The predefined attributes, to which the program gets pointers.
pub struct Facts {
    pub base: *mut c_void,
    pub size: MPI_Aint,
    pub unit: c_int,
    pub flavor: c_int,
    pub model: c_int,
}

struct Attribute {
    key: Arc<Key>,
    value: Value,
}

impl Reading {
    fn pointer(pointer: *mut c_void) -> Self {
        Self { c: pointer, fortran: pointer as MPI_Aint }
    }

    fn address(integer: &MPI_Aint) -> Self {
        Self { c: std::ptr::from_ref(integer).cast_mut().cast(), fortran: *integer }
    }

    fn integer(integer: &c_int) -> Self {
        Self { c: std::ptr::from_ref(integer).cast_mut().cast(), fortran: *integer as MPI_Aint }
    }
}

impl Attribute {
    fn reading(&self) -> Reading {
        match &self.value {
            Value::C(pointer) => Reading::pointer(*pointer),
            Value::Fortran(integer) => Reading::address(integer),
        }
    }
}

impl Facts {
    fn reading(&self, number: c_int) -> Option<Reading> {
        let is = |predefined| {
            // MPICH gives each predefined key the next number in Fortran.
            number == predefined as c_int || (cfg!(mpich) && number == predefined as c_int + 1)
        };
        let all = [
            (MPI_WIN_BASE, Reading::pointer(self.base)),
            (MPI_WIN_SIZE, Reading::address(&self.size)),
            (MPI_WIN_DISP_UNIT, Reading::integer(&self.unit)),
            (MPI_WIN_CREATE_FLAVOR, Reading::integer(&self.flavor)),
            (MPI_WIN_MODEL, Reading::integer(&self.model)),
        ];
        all.into_iter().find_map(|(predefined, reading)| is(predefined).then_some(reading))
    }
}

pub fn create_key(delete: Delete, state: MPI_Aint) -> Result<c_int> {
    extern "C" fn keep(_: MPI_Win, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
        MPI_SUCCESS
    }
    // SAFETY: the callbacks need no state.
    let number = ask(|out| unsafe {
        host!(PMPI_Win_create_keyval(Some(never_copy), Some(keep), out, null_mut()))
    })?;
    KEYS.lock().insert(number, Arc::new(Key { number, delete, state }));
    Ok(number)
}

fn unknown(number: c_int) -> Failure {
    failure!(KEYVAL, "{number} is not a key from MPI_Win_create_keyval")
}

fn key(number: c_int) -> Result<Arc<Key>> {
    KEYS.lock().get(&number).cloned().ok_or_else(|| unknown(number))
}

impl Key {
    fn call_delete(&self, win: MPI_Win, value: Reading) -> Result {
        let Self { mut number, mut state, .. } = *self;
        let mut code = MPI_SUCCESS;
        // SAFETY: the program registered a function of this type.
        unsafe {
            match self.delete {
                Delete::C(None) => {}
                Delete::C(Some(delete)) => {
                    code = delete(win, number, value.c, state as *mut c_void)
                }
                Delete::Fortran(delete) => {
                    let (mut win, mut value) = (to_fortran(win), value.fortran);
                    delete(&mut win, &mut number, &mut value, &mut state, &mut code)
                }
            }
        }
        if code == MPI_SUCCESS {
            Ok(())
        } else {
            Err(Failure::new(code, format_args!("the delete callback of key {number} failed")))
        }
    }
}

impl Attributes {
    pub fn new(facts: Facts) -> Self {
        Self { facts, stored: Mutex::default() }
    }

    fn stored(&self, number: c_int) -> Option<(Arc<Key>, Reading)> {
        let attributes = self.stored.lock();
        let attribute = attributes.iter().find(|attribute| attribute.key.number == number)?;
        Some((Arc::clone(&attribute.key), attribute.reading()))
    }

    pub fn get(&self, number: c_int) -> Result<Option<Reading>> {
        match self.facts.reading(number).or_else(|| Some(self.stored(number)?.1)) {
            None => key(number).map(|_| None),
            found => Ok(found),
        }
    }

    pub fn set(&self, win: MPI_Win, number: c_int, value: Value) -> Result {
        let key = key(number)?;
        self.delete(win, number)?;
        self.stored.lock().push(Attribute { key, value });
        Ok(())
    }

    /// The callback may call MPI, so no lock is held around it. If it fails, the attribute stays.
    pub fn delete(&self, win: MPI_Win, number: c_int) -> Result {
        let Some((key, value)) = self.stored(number) else { return key(number).map(drop) };
        key.call_delete(win, value)?;
        self.stored.lock().retain(|attribute| attribute.key.number != number);
        Ok(())
    }

    /// From the last to the first, as for a communicator.
    pub fn delete_all(&self, win: MPI_Win) -> Result {
        let last = || self.stored.lock().last().map(|attribute| attribute.key.number);
        std::iter::from_fn(last).try_for_each(|number| self.delete(win, number))
    }
}

entry! {
    #[blame(Nobody)]
    fn MPI_Win_create_keyval(
        _copy: MPI_Win_copy_attr_function, delete: MPI_Win_delete_attr_function,
        keyval: *mut c_int, state: *mut c_void,
    ) {
        let keyval = at!(keyval);
        *keyval = create_key(Delete::C(delete), state as MPI_Aint)?;
        Ok(())
    }

    #[blame(Nobody)]
    fn MPI_Win_free_keyval(keyval: *mut c_int) {
        let keyval = at!(keyval);
        let key = KEYS.lock().remove(keyval);
        key.ok_or_else(|| unknown(*keyval))?;
        *keyval = MPI_KEYVAL_INVALID as c_int;
        Ok(())
    }
}
