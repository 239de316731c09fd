//! The table of methods, and the thread that each runs on.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use xla_service::{CancelToken, Error, Result};

use super::budget::Share;
use super::call::{Call, State, moving};
use super::handles::Session;
use super::{parallel, programs, values};
use crate::transport::Outgoing;

pub(super) struct Method {
    pub name: &'static str,
    pace: Pace,
    handler: fn(&Call, Bytes) -> Result<Outgoing>,
}

#[derive(Clone, Copy)]
enum Pace {
    /// Takes time in proportion to its messages, so a small one is answered on the I/O thread.
    Prompt,
    /// May never end, so it has a thread of its own and can be cancelled.
    Work,
    /// Like `Work`, on another budget.
    Wait,
}

const fn method(
    name: &'static str,
    pace: Pace,
    handler: fn(&Call, Bytes) -> Result<Outgoing>,
) -> Method {
    Method { name, pace, handler }
}

const METHODS: &[Method] = &[
    method("Execute", Pace::Work, programs::execute),
    method("Compile", Pace::Work, programs::compile),
    method("ExecuteGraph", Pace::Work, programs::execute_graph),
    method("ExecuteGraphParallel", Pace::Work, parallel::execute_graph_parallel),
    method("ComputeConstantGraph", Pace::Work, programs::compute_constant),
    method("GetComputationGraphStats", Pace::Work, programs::graph_statistics),
    method("TransferToServer", Pace::Prompt, values::transfer_to_server),
    method("TransferToClient", Pace::Prompt, values::transfer_to_client),
    method("GetShape", Pace::Prompt, values::get_shape),
    method("DeconstructTuple", Pace::Prompt, values::deconstruct_tuple),
    method("Unregister", Pace::Prompt, values::unregister),
    method("TransferToInfeed", Pace::Prompt, values::transfer_to_infeed),
    method("TransferFromOutfeed", Pace::Wait, values::transfer_from_outfeed),
    method("GetDeviceHandles", Pace::Prompt, values::get_device_handles),
    method("CreateChannelHandle", Pace::Prompt, values::create_channel_handle),
    method("ResetDevice", Pace::Prompt, values::reset_device),
];

impl Method {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        METHODS.iter().find(|method| method.name == name)
    }

    /// Dropping the future cancels the handler.
    pub(super) async fn call(
        &self,
        state: Arc<State>,
        session: Session,
        in_transit: Arc<Mutex<Share>>,
        request: Bytes,
    ) -> Result<Outgoing> {
        let call = Call::new(state, session, in_transit);
        let answer = self.handler;
        let handler = move |call: &Call, request| {
            answer(call, request)
                .and_then(|response| call.reserve(response.len()).map(|()| response))
        };
        let share = match self.pace {
            Pace::Prompt => return moving(request.len(), || handler(&call, request)),
            Pace::Work => call.state.work.take(1)?,
            Pace::Wait => call.state.outfeed_waits.take(1)?,
        };
        let _cancel_on_drop = CancelOnDrop(call.cancel.clone());
        let work = tokio::task::spawn_blocking(move || {
            let _until_the_work_has_stopped = share;
            handler(&call, request)
        });
        work.await.map_err(Error::internal)?
    }
}

struct CancelOnDrop(CancelToken);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
