//! Epochs whose closures fail with the program's own errors.
//!
//! These are calls of their own. With one generic form, a closure that ends in `Ok(())` would give
//! the compiler no error type to infer where the call is unwrapped, or its error is boxed.

use bytemuck::Pod;

use super::{Epoch, Exposure, LockedWindow, Window};
use crate::raw::Lock;
use crate::{Error, Result};

/// Defines a form of `$plain` whose closure gets a `$lent`, and fails with any error.
macro_rules! fallible {
    ($name:ident = $plain:ident[$($life:lifetime)?]($this:ty $(, $argument:ident: $type:ty)*), $lent:ty) => {
        #[doc = concat!("[`", stringify!($plain), "`](Self::", stringify!($plain), ")")]
        /// for a closure with an error type of its own.
        #[inline]
        pub fn $name<$($life,)? R, E: From<Error>>(
            self: $this,
            $($argument: $type,)*
            body: impl FnOnce(&$lent) -> Result<R, E>,
        ) -> Result<R, E> {
            let mut outcome = None;
            let closed = self.$plain($($argument,)* |lent| {
                outcome = Some(body(lent));
                Ok(())
            });
            first_error(outcome, closed)
        }
    };
}

/// As with the plain calls, the closure's error comes before that of closing the epoch.
fn first_error<R, E: From<Error>>(body: Option<Result<R, E>>, epoch: Result<()>) -> Result<R, E> {
    let value = body.transpose()?;
    epoch?;
    Ok(value.expect("an epoch that succeeds has run its closure"))
}

/// # Epochs with the program's own errors
///
/// ```
/// use std::error::Error;
///
/// fn main() -> Result<(), Box<dyn Error>> {
///     onesided::run(|world| {
///         let total = world.allocate::<u64>(1)?;
///         total.lock_all_fallible(|epoch| -> Result<_, Box<dyn Error>> {
///             Ok(epoch.fetch_add("42".parse()?, 0, 0)?)
///         })?;
///         Ok(total.free()?)
///     })
/// }
/// ```
impl<T: Pod, B> Window<T, B> {
    fallible!(lock_fallible = lock['env](&'env Self, lock: Lock, rank: usize), Epoch<'env, T>);
    fallible!(lock_all_fallible = lock_all['env](&'env Self), Epoch<'env, T>);
    fallible!(fence_fallible = fence['env](&'env mut Self), Epoch<'env, T>);
    fallible!(start_fallible = start['env](&'env Self, targets: &[usize]), Epoch<'env, T>);
    fallible!(post_fallible = post[](&Self, origins: &[usize]), Exposure<'_>);
}

impl<T: Pod> Epoch<'_, T> {
    fallible!(scope_fallible = scope['inner](&'inner Self), Epoch<'inner, T>);
}

impl<T: Pod + Send, B> LockedWindow<T, B> {
    fallible!(scope_fallible = scope['env](&'env Self), Epoch<'env, T>);
}
