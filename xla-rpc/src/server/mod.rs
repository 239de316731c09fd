//! The server: its threads, and its life from listening to draining.

mod budget;
mod call;
mod devices;
mod handles;
mod listen;
mod methods;
mod options;
mod parallel;
mod placed;
mod programs;
mod route;
mod values;

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_stream::wrappers::ReceiverStream;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use xla_float_mode::FloatMode;
use xla_service::{Client, Error, ErrorKind, Result};

use call::State;
pub use options::{ServerOptions, TlsIdentity};

use crate::transport::{CONNECTION_WINDOW, FRAME_BYTES, PING_INTERVAL, STREAM_WINDOW};

const CALLS_PER_CONNECTION: u32 = 256;
/// Long enough for a client that stalls, as in a debugger's short pause, to keep its handles.
const PING_TIMEOUT: Duration = Duration::from_secs(60);
/// How long cancelled work gets to notice, once draining is over.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);
/// As much as a main thread has, so that a module compiles here if it compiles there.
const STACK_BYTES: usize = 8 << 20;

/// Serves a [`Client`] on threads of its own. Dropping it drains the calls in progress and stops it.
#[derive(Debug)]
pub struct Server {
    addresses: Vec<SocketAddr>,
    stop: Arc<Notify>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    /// Returns once the server is listening.
    pub fn start(client: Client, options: &ServerOptions) -> Result<Self> {
        if let Some(token) = &options.token {
            crate::transport::bearer(token)?;
        }
        let (state, stop) =
            (Arc::new(State::new(client, options.clone())), Arc::new(Notify::new()));
        let (started, outcome) = mpsc::channel();
        let stopped = stop.clone();
        let run = move || {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            let served = builder
                .enable_all()
                .thread_name("xla-rpc")
                .thread_stack_size(STACK_BYTES)
                .build()
                .map_err(Error::internal)
                .and_then(|runtime| {
                    let served = runtime.block_on(serve(state, &stopped, &started));
                    // Dropping the calls that remain cancels their work.
                    runtime.shutdown_timeout(CANCEL_TIMEOUT);
                    served
                });
            let _ = served.map_err(|error| started.send(Err(error)));
        };
        let thread = std::thread::Builder::new()
            .name("xla-server".into())
            // The server's other threads inherit this one's mode.
            .spawn(|| FloatMode::Ieee.run(run))
            .map_err(Error::internal)?;
        Ok(Self {
            addresses: outcome.recv().map_err(Error::internal)??,
            stop,
            thread: Some(thread),
        })
    }

    /// Where it listens on IPv4.
    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    /// Everywhere that it listens.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// Blocks until the server has stopped, which only a signal can make it do.
    pub fn wait(mut self) {
        self.join();
    }

    fn join(&mut self) {
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the server's thread panicked");
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.notify_one();
        self.join();
    }
}

async fn serve(
    state: Arc<State>,
    stop: &Notify,
    started: &mpsc::Sender<Result<Vec<SocketAddr>>>,
) -> Result<()> {
    let options = &state.options;
    let cannot_listen = |error| {
        Error::new(
            ErrorKind::Unavailable,
            format_args!("cannot listen on port {}: {error}", options.port),
        )
    };
    let transport = transport(options)?;
    let listeners = listen::bind(options.port, options.any_interface).map_err(cannot_listen)?;
    let addresses = listeners
        .iter()
        .map(|listener| listener.local_addr())
        .collect::<Result<_, _>>()
        .map_err(cannot_listen)?;
    let signalled = options.stop_on_signals.then(signals).transpose().map_err(Error::internal)?;
    if options.any_interface && options.token.is_none() {
        tracing::warn!(
            "listening on every interface with no token: anybody who can reach this port can run programs here"
        );
    }

    let (accepted, connections) = tokio::sync::mpsc::channel(1);
    let accept = |listener| {
        let (budget, timeout) = (state.connections.clone(), options.handshake_timeout);
        tokio::spawn(listen::accept(listener, budget, timeout, accepted.clone()))
    };
    let acceptors: Vec<_> = listeners.into_iter().map(accept).collect();
    tokio::spawn(expire_handles(state.clone()));
    let health = HealthReporter::new();
    report(&health, ServingStatus::Serving).await;
    let router = Arc::new(route::Router::new(state.clone(), health.clone())?);
    let service = tower::service_fn(move |request| router.clone().route(request));
    let (drain, draining) = tokio::sync::oneshot::channel::<()>();
    let mut serving = tokio::spawn(transport.serve_with_incoming_shutdown(
        service,
        ReceiverStream::new(connections),
        async {
            let _ = draining.await;
        },
    ));
    let _ = started.send(Ok(addresses));

    let signalled = async {
        match signalled {
            Some(signalled) => signalled.await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        () = stop.notified() => {}
        () = signalled => {}
    }
    tracing::info!("draining");
    report(&health, ServingStatus::NotServing).await;
    acceptors.iter().for_each(|acceptor| acceptor.abort());
    drop(drain);
    if tokio::time::timeout(options.drain_timeout, &mut serving).await.is_err() {
        tracing::warn!(
            "cancelling the calls that are still running after {:?}",
            options.drain_timeout
        );
    }
    Ok(())
}

fn transport(options: &ServerOptions) -> Result<tonic::transport::Server> {
    let transport = tonic::transport::Server::builder()
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_BYTES)
        .max_concurrent_streams(CALLS_PER_CONNECTION)
        .http2_keepalive_interval(Some(6 * PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT));
    match &options.tls {
        None => Ok(transport),
        #[cfg(feature = "tls")]
        Some(TlsIdentity { certificate, key }) => {
            use tonic::transport::{Identity, ServerTlsConfig};
            let config = ServerTlsConfig::new().identity(Identity::from_pem(certificate, key));
            transport.tls_config(config).map_err(|error| {
                Error::invalid_argument(format_args!(
                    "the TLS certificate or key: {}",
                    crate::status::root_cause(&error)
                ))
            })
        }
        #[cfg(not(feature = "tls"))]
        Some(_) => Err(crate::status::no_tls()),
    }
}

async fn report(health: &HealthReporter, status: ServingStatus) {
    for service in ["", "xla.XlaService"] {
        health.set_service_status(service, status).await;
    }
}

async fn expire_handles(state: Arc<State>) {
    let grace = state.options.handle_grace;
    loop {
        tokio::time::sleep((grace / 4).clamp(Duration::from_millis(10), Duration::from_secs(5)))
            .await;
        let expired = tokio::task::block_in_place(|| state.handles.expire(grace));
        if expired > 0 {
            tracing::info!("{expired} handles of closed connections have expired");
        }
    }
}

/// Takes over the signals now, so that one sent just after the address is printed is not fatal.
#[cfg(unix)]
fn signals() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn signals() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}
