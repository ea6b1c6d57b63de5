//! Kernels against a scalar model, and layouts against a naive expansion.

mod kernels;
mod layouts;
