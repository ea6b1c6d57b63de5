//! Agents, on every route: in one process where that shows as much, and in several where one has to
//! stop or die.

mod adapter;
mod churn;
mod deaths;
mod endings;
mod example;
mod futures;
mod handles;
mod notifications;
mod operations;
mod revocation;
mod rubbish;
mod support;
mod transfers;
