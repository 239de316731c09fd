//! What the command tells the user on standard error, and its exit status.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::process::ExitCode;

/// A mistake in the command line that its parser cannot see.
#[derive(Debug)]
pub struct WrongUsage(pub String);

impl Display for WrongUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Unlike `eprintln!`, this does not panic when nobody is reading.
pub fn say(message: impl Display) {
    _ = writeln!(io::stderr(), "{message}");
}

pub fn exit_status(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        // The reader, such as `head`, has all that it wants.
        return ExitCode::SUCCESS;
    }
    say(format_args!("error: {error:#}"));
    ExitCode::from(if error.is::<WrongUsage>() { 2 } else { 1 })
}

/// A name from a file, in backticks, with nothing in it that a terminal would obey.
pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace(char::is_control, "\u{fffd}"))
}
