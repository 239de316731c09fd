//! The seam below collectives: bytes between devices.

use crate::{CancelToken, Error, Result};

/// The messages of one step. Each names the other device, and no device is named twice in a list.
#[non_exhaustive]
pub struct Messages<'a, 'b> {
    /// The device that sends and receives them.
    pub device: usize,
    /// What goes out.
    pub sends: &'a [(usize, &'b [u8])],
    /// Where what comes in goes. A message of another size is an error.
    pub receives: &'a mut [(usize, &'b mut [u8])],
    /// Ends the wait.
    pub cancel: Option<&'a CancelToken>,
}

/// Moves bytes between devices. Every collective is made of this, and sums are taken above it, so results have the same
/// bits whatever carries them.
///
/// Messages from one device to another arrive in the order in which they were sent.
pub trait Communicator: Send + Sync {
    /// Starts all the messages, and returns when all are complete. Each device calls it from a thread of its own.
    fn exchange(&self, messages: Messages<'_, '_>) -> Result<()>;

    /// The same, for messages that are only read once. If it can, it shows `read` the senders' own memory.
    fn inspect(&self, messages: Messages<'_, '_>, read: &mut dyn FnMut(&[&[u8]])) -> Result<()> {
        let Messages { receives, .. } = messages;
        self.exchange(Messages { receives, ..messages })?;
        read(&receives.iter().map(|(_, bytes)| &**bytes).collect::<Vec<_>>());
        Ok(())
    }

    /// Ends every wait, now and later, with this error.
    fn abort(&self, error: &Error);
}
