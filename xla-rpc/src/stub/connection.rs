//! Blocking calls over one HTTP/2 connection, which a thread of its own drives.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};
use xla_service::{CancelToken, Error, ErrorKind, Result};

use super::ConnectOptions;
use crate::messages::{GlobalDataHandle, UnregisterRequest};
use crate::status::{to_error, unavailable};
use crate::transport::*;

const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Dropped handles are unregistered together, this long after the first of them.
const RELEASE_DELAY: Duration = Duration::from_millis(20);
/// Once dropped handles hold this much, the next call waits for their release: it may need the room.
const URGENT_RELEASE_BYTES: usize = 64 << 10;
/// How long closing waits for the last handles to be unregistered. They would expire anyway.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Connection {
    link: Arc<Link>,
    runtime: Handle,
    timeout: Option<Duration>,
    #[cfg(test)]
    pub(crate) pings: Duration,
    driver: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

struct Link {
    address: String,
    channel: Channel,
    welcomes_pings: AtomicBool,
    authorization: Option<AsciiMetadataValue>,
    dropped: Mutex<Dropped>,
    /// Held while an `Unregister` is on its way.
    releasing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Dropped {
    handles: Vec<GlobalDataHandle>,
    /// Of those handles, and of any whose release has not been answered yet.
    bytes: usize,
}

impl Connection {
    /// Connects when the first call is made, and again after a failure.
    pub(crate) fn new(address: &str, options: &ConnectOptions, pings: Duration) -> Result<Self> {
        let (endpoint, authorization) =
            (endpoint(address, options, pings)?, options.token.as_deref().map(bearer).transpose()?);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(Error::internal)?;
        let handle = runtime.handle().clone();
        let channel = {
            let _inside = handle.enter();
            endpoint.connect_lazy()
        };
        let link = Arc::new(Link {
            address: address.to_owned(),
            channel,
            welcomes_pings: false.into(),
            authorization,
            dropped: Mutex::default(),
            releasing: Default::default(),
        });
        let ((close, closed), last) = (oneshot::channel(), link.clone());
        let drive = move || {
            runtime.block_on(async {
                let _ = closed.await;
                let _ = tokio::time::timeout(CLOSE_TIMEOUT, last.release()).await;
            });
            runtime.shutdown_background();
        };
        let thread = std::thread::Builder::new()
            .name("xla-stub".into())
            .spawn(drive)
            .map_err(Error::internal)?;
        Ok(Self {
            link,
            runtime: handle,
            timeout: options.timeout,
            #[cfg(test)]
            pings,
            driver: Some((close, thread)),
        })
    }

    /// Whether the last answer said that frequent pings are allowed.
    pub(crate) fn welcomes_pings(&self) -> bool {
        self.link.welcomes_pings.load(Ordering::Relaxed)
    }

    pub(crate) fn call(
        &self,
        method: &'static str,
        request: Outgoing,
        cancel: Option<&CancelToken>,
    ) -> Result<Bytes> {
        self.call_within(self.timeout, method, request, cancel)
    }

    pub(crate) fn call_within(
        &self,
        timeout: Option<Duration>,
        method: &'static str,
        request: Outgoing,
        cancel: Option<&CancelToken>,
    ) -> Result<Bytes> {
        let (link, (answer, answered)) = (self.link.clone(), mpsc::sync_channel(1));
        let task = self.runtime.spawn(async move {
            let call = async {
                if link.dropped.lock().bytes >= URGENT_RELEASE_BYTES {
                    link.release().await;
                }
                link.call(method, request).await
            };
            // Dropping the call resets its stream, which stops the server's work.
            let late = |time| {
                Error::new(
                    ErrorKind::DeadlineExceeded,
                    format_args!("{} did not answer {method} within {time:?}", link.address),
                )
            };
            let _ = answer.send(match timeout {
                Some(time) => {
                    tokio::time::timeout(time, call).await.unwrap_or_else(|_| Err(late(time)))
                }
                None => call.await,
            });
        });
        let Some(cancel) = cancel else { return answered.recv().map_err(Error::internal)? };
        while !cancel.is_cancelled() {
            match answered.recv_timeout(CANCEL_POLL_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {}
                outcome => return outcome.map_err(Error::internal)?,
            }
        }
        task.abort();
        Err(Error::cancelled())
    }

    /// Unregisters a handle soon, without waiting.
    pub(crate) fn release(&self, handle: i64, bytes: usize) {
        let mut dropped = self.link.dropped.lock();
        dropped.handles.push(GlobalDataHandle { handle });
        dropped.bytes = dropped.bytes.saturating_add(bytes);
        if dropped.handles.len() == 1 {
            let link = self.link.clone();
            self.runtime.spawn(async move {
                tokio::time::sleep(RELEASE_DELAY).await;
                link.release().await;
            });
        }
    }

    /// Returns when every handle dropped so far has been unregistered.
    pub(crate) fn release_now(&self) {
        let (link, (done, finished)) = (self.link.clone(), mpsc::sync_channel(1));
        self.runtime.spawn(async move {
            link.release().await;
            done.send(())
        });
        let _ = finished.recv();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some((close, thread)) = self.driver.take() {
            drop(close);
            let _ = thread.join();
        }
    }
}

impl Link {
    async fn call(&self, method: &str, message: Outgoing) -> Result<Bytes> {
        let mut grpc =
            tonic::client::Grpc::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        let mut request = tonic::Request::new(message);
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        let path = format!("{SERVICE_PATH}{method}").try_into().map_err(Error::internal)?;
        grpc.ready().await.map_err(|error| unavailable(&self.address, &error))?;
        match grpc.unary(request, path, BytesCodec).await {
            Ok(response) => {
                let is_welcome = response.metadata().contains_key(WELCOMES_PINGS);
                self.welcomes_pings.store(is_welcome, Ordering::Relaxed);
                Ok(response.into_inner())
            }
            Err(status) => Err(match std::error::Error::source(&status) {
                Some(cause) => unavailable(&self.address, cause),
                None => to_error(&status),
            }),
        }
    }

    async fn release(&self) {
        let _releasing = self.releasing.lock().await;
        let (data, bytes) = {
            let dropped = &mut *self.dropped.lock();
            (std::mem::take(&mut dropped.handles), dropped.bytes)
        };
        if !data.is_empty()
            && let Err(error) =
                self.call("Unregister", Outgoing::of(&UnregisterRequest { data })).await
        {
            // Donated handles have gone already, and the rest will expire.
            tracing::debug!("Unregister: {error}");
        }
        self.dropped.lock().bytes -= bytes;
    }
}

fn endpoint(address: &str, options: &ConnectOptions, pings: Duration) -> Result<Endpoint> {
    let scheme = if options.tls_ca.is_some() { "https" } else { "http" };
    let authority = address
        .parse::<http::uri::Authority>()
        .ok()
        .filter(|authority| authority.port_u16().is_some());
    let endpoint = authority
        .and_then(|authority| Endpoint::from_shared(format!("{scheme}://{authority}")).ok());
    let endpoint = endpoint
        .ok_or_else(|| {
            Error::invalid_argument(format_args!("`{address}` is not of the form HOST:PORT"))
        })?
        .connect_timeout(options.connect_timeout)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_BYTES)
        .http2_keep_alive_interval(pings)
        .keep_alive_timeout(2 * PING_INTERVAL);
    match &options.tls_ca {
        None => Ok(endpoint),
        #[cfg(feature = "tls")]
        Some(pem) => {
            use tonic::transport::{Certificate, ClientTlsConfig};
            let config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem));
            endpoint.tls_config(config).map_err(|error| {
                Error::invalid_argument(format_args!(
                    "the TLS authority: {}",
                    crate::status::root_cause(&error)
                ))
            })
        }
        #[cfg(not(feature = "tls"))]
        Some(_) => Err(crate::status::no_tls()),
    }
}
