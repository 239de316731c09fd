//! The server, as a client sees it that writes its own messages. Each test has a server of its own on loopback.

mod devices;
mod load;
mod protocol;
mod safety;

use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use prost::Message;
use xla_service::{DeviceOptions, Shape};

use crate::messages::*;
use crate::stub::Connection;
use crate::transport::{Outgoing, PING_INTERVAL, decode};
use crate::*;

struct Rig {
    server: Server,
    backend: Client,
}

impl Rig {
    fn new(change: impl FnOnce(&mut ServerOptions)) -> Self {
        Self::on(&DeviceOptions::default(), change)
    }

    fn on(device: &DeviceOptions, change: impl FnOnce(&mut ServerOptions)) -> Self {
        let (backend, mut options) =
            (xla_backend_cpu::client_with(device), ServerOptions::default().with_port(0));
        change(&mut options);
        Self { server: Server::start(backend.clone(), &options).unwrap(), backend }
    }

    fn address(&self) -> String {
        self.server.address().to_string()
    }

    fn client(&self) -> Client {
        connect(&self.address()).unwrap()
    }

    fn raw(&self) -> Raw {
        Raw::to(&self.address())
    }

    fn bytes_in_use(&self) -> usize {
        self.backend.device().unwrap().allocator().stats().bytes_in_use
    }
}

/// Calls with no bookkeeping: nothing is freed unless the test frees it.
struct Raw(Connection);

impl Raw {
    fn to(address: &str) -> Self {
        Self(Connection::new(address, &ConnectOptions::default(), PING_INTERVAL).unwrap())
    }

    fn call<Response: Message + Default>(
        &self,
        method: &'static str,
        request: impl Message,
    ) -> Result<Response> {
        decode(self.0.call(method, Outgoing::of(&request), None)?)
    }

    #[track_caller]
    fn refusal(&self, method: &'static str, request: impl Message) -> ErrorKind {
        self.call::<()>(method, request).unwrap_err().kind()
    }

    fn upload(&self, literal: &Literal) -> Result<GlobalDataHandle> {
        let request = TransferToServerRequest {
            literal: xla_proto::encode_literal(literal).into(),
            device_handle: None,
        };
        Ok(self.call::<TransferToServerResponse>("TransferToServer", request)?.data.unwrap())
    }

    fn download(&self, data: GlobalDataHandle) -> Result<Literal> {
        let request = TransferToClientRequest { data: Some(data), ..Default::default() };
        Ok(xla_proto::decode_literal(
            &self.call::<TransferToClientResponse>("TransferToClient", request)?.literal,
        )
        .unwrap())
    }

    fn unregister(&self, data: &[GlobalDataHandle]) -> Result<()> {
        self.call("Unregister", UnregisterRequest { data: data.to_vec() })
    }

    fn execute_graph(&self, request: ExecuteGraphRequest) -> Result<GlobalDataHandle> {
        Ok(self.call::<ExecuteResponse>("ExecuteGraph", request)?.output.unwrap())
    }
}

const NEGATE: &str = "x = s32[2,2] parameter(0)\n ROOT y = negate(x)";

const ENDLESS: &str = "
    always { n = s32[] parameter(0)  ROOT c = pred[] constant(true) }
    again { n = s32[] parameter(0)  ROOT m = negate(n) }
    ENTRY main { one = s32[] constant(1)  ROOT never = while(one), condition=always, body=again }";

const WAITS_FOR_INFEED: &str =
    "t = after-all()\n fed = (s32[], token[]) infeed(t)\n ROOT x = get-tuple-element(fed), index=0";

fn module(text: &str) -> Bytes {
    xla_proto::encode_module(&parse(text).unwrap()).into()
}

fn graph(text: &str, arguments: &[GlobalDataHandle]) -> ExecuteGraphRequest {
    ExecuteGraphRequest {
        computation: module(text),
        arguments: arguments.to_vec(),
        execution_options: None,
    }
}

fn shape(text: &str) -> Shape {
    xla_hlo::parse_shape(text).unwrap()
}

fn shape_message(text: &str) -> Bytes {
    xla_proto::encode_shape(&shape(text)).into()
}

fn matrix(n: i32) -> Literal {
    Literal::matrix(&[[n, 2 * n], [3 * n, 4 * n]])
}

/// Waits for something that the server does in its own time. The limit only keeps a failure from hanging.
#[track_caller]
fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened that {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
