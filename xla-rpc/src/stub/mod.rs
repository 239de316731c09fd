//! The [`Service`] that passes a client's calls to a server.

mod connection;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use xla_service::{
    Argument, CancelToken, Client, CompileOptions, Data, Error, ErrorKind, ExecuteOptions, Literal,
    Module, Program, Result, Service, Shape,
};

pub(crate) use connection::Connection;

use crate::messages::*;
use crate::transport::{Outgoing, PING_INTERVAL, RARE_PING_INTERVAL, decode, decode_literal};

/// How to reach a server.
#[derive(Clone)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// The server's bearer token.
    pub token: Option<String>,
    /// Use TLS, and trust this authority's certificate, in PEM. It needs the crate's `tls` feature.
    pub tls_ca: Option<Vec<u8>>,
    /// How long each call may take. By default there is no limit, as long as the server answers pings.
    pub timeout: Option<Duration>,
    /// How long connecting may take. The default is 5 seconds.
    pub connect_timeout: Duration,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self { token: None, tls_ca: None, timeout: None, connect_timeout: Duration::from_secs(5) }
    }
}

impl ConnectOptions {
    /// Sets [`token`](Self::token).
    #[must_use]
    pub fn with_token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Sets [`tls_ca`](Self::tls_ca).
    #[must_use]
    pub fn with_tls_ca(self, certificate: Vec<u8>) -> Self {
        Self { tls_ca: Some(certificate), ..self }
    }

    /// Sets [`timeout`](Self::timeout).
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

/// Leaves out the token.
impl fmt::Debug for ConnectOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectOptions").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

/// A client of the server at `address`, which is `HOST:PORT`. It fails unless the server answers.
pub fn connect(address: &str) -> Result<Client> {
    connect_with(address, &ConnectOptions::default())
}

/// [`connect`], with a token, TLS or time limits.
pub fn connect_with(address: &str, options: &ConnectOptions) -> Result<Client> {
    Ok(Client::of_service(Stub(Arc::new(greet(address, options)?))))
}

/// A connection that pings as often as its server allows.
pub(crate) fn greet(address: &str, options: &ConnectOptions) -> Result<Connection> {
    let connection = Connection::new(address, options, PING_INTERVAL)?;
    let greeting = Outgoing::of(&GetDeviceHandlesRequest { device_count: 1 });
    connection
        .call_within(Some(options.connect_timeout), "GetDeviceHandles", greeting, None)
        .map_err(|error| match error.kind() {
            ErrorKind::DeadlineExceeded => Error::new(ErrorKind::Unavailable, error),
            _ => error,
        })?;
    match connection.welcomes_pings() {
        true => Ok(connection),
        false => Connection::new(address, options, RARE_PING_INTERVAL),
    }
}

struct Stub(Arc<Connection>);

/// A value or executable on the server, which is unregistered on drop.
struct Remote {
    handle: i64,
    bytes: usize,
    connection: Arc<Connection>,
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.connection.release(self.handle, self.bytes);
    }
}

impl Stub {
    fn call<Response: Message + Default>(
        &self,
        method: &'static str,
        request: Outgoing,
        cancel: Option<&CancelToken>,
    ) -> Result<Response> {
        decode(self.0.call(method, request, cancel)?).map_err(|error| malformed(error.message()))
    }

    /// For a call that has no effect if it is refused: handles that were dropped just now may be what is in its way.
    fn call_with_room<Response: Message + Default>(
        &self,
        method: &'static str,
        request: Outgoing,
    ) -> Result<Response> {
        match self.call(method, request.clone(), None) {
            Err(error) if error.kind() == ErrorKind::ResourceExhausted => {
                self.0.release_now();
                self.call(method, request, None)
            }
            outcome => outcome,
        }
    }

    fn adopt(&self, shape: &Shape, handle: Option<GlobalDataHandle>) -> Result<Data> {
        let handle = handle.ok_or_else(|| malformed("it has no handle"))?.handle;
        Ok(Data::remote(
            shape.clone(),
            Remote { handle, bytes: shape.byte_size(), connection: self.0.clone() },
        ))
    }
}

fn number(remote: Option<&Remote>) -> Result<i64> {
    Ok(remote
        .ok_or_else(|| Error::invalid_argument("the handle belongs to another service"))?
        .handle)
}

fn handle_of(data: &Data) -> Result<GlobalDataHandle> {
    Ok(GlobalDataHandle { handle: number(data.remote_handle())? })
}

fn literal(message: bytes::Bytes) -> Result<Literal> {
    decode_literal(message).map_err(malformed)
}

fn malformed(why: impl fmt::Display) -> Error {
    Error::internal(format_args!("the server's response is malformed: {why}"))
}

impl Service for Stub {
    fn transfer_to_server(&self, literal: &Literal) -> Result<Data> {
        let response: TransferToServerResponse =
            self.call_with_room("TransferToServer", Outgoing::of_literal(literal))?;
        self.adopt(literal.shape(), response.data)
    }

    fn transfer_to_client(&self, data: &Data) -> Result<Literal> {
        let request =
            TransferToClientRequest { data: Some(handle_of(data)?), ..Default::default() };
        let response: TransferToClientResponse =
            self.call("TransferToClient", Outgoing::of(&request), None)?;
        literal(response.literal)
    }

    fn deconstruct_tuple(&self, tuple: &Data) -> Result<Vec<Data>> {
        let request = DeconstructTupleRequest { tuple_handle: Some(handle_of(tuple)?) };
        let response: DeconstructTupleResponse =
            self.call_with_room("DeconstructTuple", Outgoing::of(&request))?;
        let mut handles = response.element_handles.into_iter();
        tuple
            .shape()
            .as_tuple()
            .into_iter()
            .flatten()
            .map(|shape| self.adopt(shape, handles.next()))
            .collect()
    }

    fn compile(&self, module: &Module, options: &CompileOptions) -> Result<Program> {
        xla_hlo::verify(module).map_err(Error::invalid_argument)?;
        let signature = options.signature_of(module)?;
        let debug_options = options.debug_options.as_ref().map(|debug| DebugOptions {
            xla_disable_hlo_passes: debug.disabled_passes.clone(),
            disable_hlo_passes_if_known: debug.passes_disabled_if_known().to_vec(),
            flush_subnormals: debug.cpu_ftz,
            relax_arithmetic: debug.cpu_enable_fast_math,
        });
        let shape_with_output_layout = xla_proto::encode_shape(&signature.result).into();
        let request = CompileRequest {
            computation: xla_proto::encode_module(module).into(),
            execution_options: Some(ExecutionOptions {
                shape_with_output_layout,
                debug_options,
                ..Default::default()
            }),
            input_shape_with_layout: signature
                .parameters
                .iter()
                .map(|shape| xla_proto::encode_shape(shape).into())
                .collect(),
        };
        let response: CompileResponse = self.call_with_room("Compile", Outgoing::of(&request))?;
        let handle = response.handle.ok_or_else(|| malformed("it has no handle"))?.handle;
        Ok(Program::remote(signature, Remote { handle, bytes: 0, connection: self.0.clone() }))
    }

    fn execute(
        &self,
        program: &Program,
        arguments: &mut [Argument<'_>],
        options: &ExecuteOptions,
    ) -> Result<Data> {
        let given_up = |(_, argument): &(u32, &Argument<'_>)| match argument {
            Argument::Donated(data) => data.is_sole_remote_handle(),
            Argument::Borrowed(_) => false,
        };
        let request = ExecuteRequest {
            handle: Some(ExecutionHandle { handle: number(program.remote_handle())? }),
            arguments: arguments
                .iter()
                .map(|argument| handle_of(argument.value()))
                .collect::<Result<_>>()?,
            seed: Some(options.seed),
            donated_arguments: (0..)
                .zip(&*arguments)
                .filter(given_up)
                .map(|(position, _)| position)
                .collect(),
        };
        let response: ExecuteResponse =
            self.call("Execute", Outgoing::of(&request), options.cancel.as_ref())?;
        self.adopt(&program.signature().result, response.output)
    }

    fn transfer_to_infeed(&self, literal: &Literal) -> Result<()> {
        self.call_with_room("TransferToInfeed", Outgoing::of_literal(literal))
            .map(|TransferToInfeedResponse {}| ())
    }

    fn transfer_from_outfeed(
        &self,
        shape: &Shape,
        cancel: Option<&CancelToken>,
    ) -> Result<Literal> {
        let request = TransferFromOutfeedRequest {
            shape_with_layout: xla_proto::encode_shape(shape).into(),
            ..Default::default()
        };
        let response: TransferFromOutfeedResponse =
            self.call("TransferFromOutfeed", Outgoing::of(&request), cancel)?;
        literal(response.literal)
    }
}
