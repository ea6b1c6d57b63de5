//! Python's values as settings, and as the options of a wait.

use std::path::PathBuf;
use std::time::Duration;

use onesided::Config;
use onesided::raw::Wait;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDelta, PyDict, PyString};

use crate::error::OrRaise;

/// The settings that cannot be off. For them, `None` is as good as no keyword.
const ALWAYS_ON: [&str; 4] = ["completion", "in_flight", "listen", "wait"];

pub(crate) fn config_from(settings: Option<&Bound<'_, PyDict>>) -> PyResult<Config> {
    let mut config = Config::new();
    for (name, value) in settings.into_iter().flatten() {
        let name = name.to_string();
        if name == "profile" && value.hasattr("__fspath__")? {
            config = config.profile(value.extract::<PathBuf>()?);
        } else if name == "name" && !value.is_none() {
            // Any text is a name, even one that would turn another setting off.
            config = config.name(value.extract::<String>()?);
        } else if !(value.is_none() && ALWAYS_ON.contains(&name.as_str())) {
            config.set(&name, &text_of(&name, &value)?).or_raise(value.py())?;
        }
    }
    Ok(config)
}

/// The value as the setting's variable would have it.
fn text_of(name: &str, value: &Bound<'_, PyAny>) -> PyResult<String> {
    if value.is_none() {
        Ok("off".into())
    } else if name == "profile" && !value.is_instance_of::<PyString>() && value.is_truthy()? {
        Err(PyTypeError::new_err(format!("profile takes a folder, not {value:?}")))
    } else if let Ok(is_on) = value.extract::<bool>() {
        Ok(if is_on { "on" } else { "off" }.into())
    } else if let Ok(text) = value.cast::<PyString>() {
        text.extract()
    } else if let Ok(number) = seconds_or_number(value) {
        Ok(number.to_string())
    } else {
        // Such as an `IPv4Address`.
        value.str()?.extract()
    }
}

fn seconds_or_number(value: &Bound<'_, PyAny>) -> PyResult<f64> {
    match value.is_instance_of::<PyDelta>() {
        true => value.call_method0("total_seconds")?.extract(),
        false => value.extract(),
    }
}

/// The keywords of a wait. `None` leaves either to the settings.
pub(crate) type Mode<'a> = Option<&'a str>;
pub(crate) type Timeout = Option<Limit>;

/// Seconds or a `timedelta`. `False` and infinity lift the limit.
#[derive(Clone, Copy)]
pub(crate) struct Limit(Duration);

impl FromPyObject<'_, '_> for Limit {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let seconds = match value.extract::<bool>() {
            Ok(true) => return Err(PyTypeError::new_err("a timeout of True says not how long")),
            Ok(false) => f64::INFINITY,
            Err(_) => seconds_or_number(&value)?,
        };
        match Duration::try_from_secs_f64(seconds) {
            Ok(limit) => Ok(Self(limit)),
            Err(_) if seconds > 0.0 => Ok(Self(Duration::MAX)),
            Err(_) => Err(PyValueError::new_err(format!(
                "a timeout of {seconds} seconds is not a duration"
            ))),
        }
    }
}

pub(crate) fn wait(py: Python<'_>, mode: Mode, timeout: Timeout) -> PyResult<Wait> {
    let mut wait = Wait::new();
    if let Some(mode) = mode {
        wait = wait.mode(mode.parse().or_raise(py)?);
    }
    Ok(timeout.map_or(wait, |Limit(limit)| wait.timeout(limit)))
}
