//! Runs a program on the real ranks.

use onesided::{Batch, Epoch, Request, Result, Window, World};

use super::plan::{Model, Step, Word};
use super::program::{Form, Program, Verb};
use crate::kinds::{Access, Site};

/// Whether this rank fetched what the model says, and holds what it says after every phase.
pub fn agrees(world: &World, program: &Program) -> Result<bool> {
    match program.width {
        1 => agrees_in::<u8>(world, program),
        2 => agrees_in::<u16>(world, program),
        4 => agrees_in::<u32>(world, program),
        _ => agrees_in::<u64>(world, program),
    }
}

fn agrees_in<T: Word>(world: &World, program: &Program) -> Result<bool> {
    let mut model = Model::<T>::new(program)?;
    let me = world.rank();
    let (mut window, site) = program.kind.open(world, model.memory[me].len())?;
    site.local(&window).write(0, &model.memory[me])?;
    world.barrier()?;

    let mut agrees = true;
    for phase in &program.phases {
        let steps = model.apply(phase)?;
        let mine = steps.iter().filter(|step| step.origin == me);
        let mut calls =
            mine.map(|step| Call::new(step, &window, &site)).collect::<Result<Vec<_>>>()?;

        let is_lock = matches!(phase.access, Access::Exclusive | Access::Shared);
        for target in 0..if is_lock { program.ranks } else { 1 } {
            let mut due = calls.iter_mut().filter(|call| !is_lock || call.step.target == target);
            phase.access.run(world, &mut window, target, |epoch| {
                due.try_for_each(|call| call.issue(epoch))
            })?;
        }
        for call in calls {
            agrees &= call.step.fetched == call.finish()?;
        }
        agrees &= site.settled(world, &window)? == model.memory[me];
    }
    site.close(window)?;
    Ok(agrees)
}

/// A step of this rank, with the buffers that it lends to its epoch.
struct Call<'a, T: Word> {
    step: &'a Step<T>,
    at: usize,
    batch: Option<Batch<T>>,
    result: Vec<T>,
    request: Option<Request<Vec<T>>>,
    fetching: Option<Request<(Vec<T>, Vec<T>)>>,
}

impl<'a, T: Word> Call<'a, T> {
    fn new(step: &'a Step<T>, window: &Window<T>, site: &Site<T>) -> Result<Self> {
        let Step { target, near, far, data, .. } = step;
        let prepare = || {
            let remote = Vec::from_iter(far.indices.iter().map(|&index| site.at(*target, index)));
            window.prepare(*target, &near.indices, &remote, &vec![1; remote.len()], data.len())
        };
        let batch = (step.form == Form::Batch).then(prepare).transpose()?;
        let at = site.at(*target, far.at);
        Ok(Self { step, at, batch, result: data.clone(), request: None, fetching: None })
    }

    fn issue<'env>(&'env mut self, epoch: &Epoch<'env, T>) -> Result<()> {
        let Self { step, at, batch, result, request, fetching } = self;
        let (rank, data) = (step.target, &step.data);
        let (near, far) = (step.near.layout.at(step.near.at), step.far.layout.at(*at));
        let owned = || near.of(data.clone());
        if step.flush_first {
            epoch.flush(rank)?;
        }
        match (step.verb, step.form == Form::Owned, batch) {
            (Verb::Put, _, Some(batch)) => epoch.put_batch(batch, data)?,
            (Verb::Put, false, _) => epoch.put(near.of(data), rank, far)?,
            (Verb::Put, true, _) => *request = Some(epoch.rput(owned(), rank, far)?),
            (Verb::Get, _, Some(batch)) => epoch.get_batch(batch, result)?,
            (Verb::Get, false, _) => epoch.get(near.of(result), rank, far)?,
            (Verb::Get, true, _) => *request = Some(epoch.rget(owned(), rank, far)?),
            (Verb::Accumulate(op), _, Some(batch)) => epoch.accumulate_batch(batch, data, op)?,
            (Verb::Accumulate(op), false, _) => epoch.accumulate(near.of(data), rank, far, op)?,
            (Verb::Accumulate(op), true, _) => {
                *request = Some(epoch.raccumulate(owned(), rank, far, op)?);
            }
            (Verb::GetAccumulate(op), false, _) => {
                epoch.get_accumulate(near.of(data), near.of(result), rank, far, op)?;
            }
            (Verb::GetAccumulate(op), true, _) => {
                *fetching = Some(epoch.rget_accumulate(owned(), owned(), rank, far, op)?);
            }
            (Verb::FetchAndOp(op), ..) => result[0] = epoch.fetch_and_op(data[0], rank, *at, op)?,
            (Verb::CompareAndSwap { .. }, ..) => {
                result[0] = epoch.compare_and_swap(step.comparand, data[0], rank, *at)?;
            }
            (Verb::Contend, ..) => unreachable!("the plan turns it into an accumulate"),
        }
        Ok(())
    }

    /// The result buffer, after the epoch.
    fn finish(self) -> Result<Vec<T>> {
        match (self.request, self.fetching) {
            (Some(request), _) => request.wait(),
            (_, Some(request)) => Ok(request.wait()?.1),
            _ => Ok(self.result),
        }
    }
}
