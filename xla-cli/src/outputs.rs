//! Writing files whole or not at all.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Cursor, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;
use xla_literal::packed::{self, PackedLiteralWriter};
use xla_literal::{Literal, Shape, npy, npz, safetensors};
use xla_model::Definition;

use crate::report::say;

trait Sink: Write + Seek {}
impl<T: Write + Seek> Sink for T {}

pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Fails now, rather than after a long run, if a result of this shape could not be saved at `path`.
pub fn check_destination(path: &Path, result: &Shape) -> Result<()> {
    let (count, format) = (result.arrays().len(), extension(path));
    ensure!(
        format != "npy" || count == 1,
        "{} can hold one array, but the result has {count}; use .npz",
        path.display()
    );
    if !["", "npy", "npz", "safetensors"]
        .iter()
        .chain(&packed::EXTENSIONS)
        .any(|&known| known == format)
    {
        say(format_args!(
            "warning: there is no format .{format}, so {} will be an .npz file",
            path.display()
        ));
    }
    check_writable(path)
}

/// Fails now if nothing could be written at `path`.
pub fn check_writable(path: &Path) -> Result<()> {
    if !is_stream(path) {
        temporary_beside(path).with_context(|| cannot_write(path))?;
    }
    Ok(())
}

/// What to call the results. Only an ONNX model's have names that users know them by.
pub fn names(definition: &Definition) -> Vec<String> {
    let names: Vec<_> = definition.outputs().iter().map(|port| port.name().to_owned()).collect();
    let are_distinct = names.iter().collect::<HashSet<_>>().len() == names.len();
    if definition.is_onnx() && are_distinct { names } else { Vec::new() }
}

/// Saves a result's arrays, depth first, in the format that the extension names, or else as `.npz`.
pub fn save_arrays(path: &Path, names: &[String], result: &Literal) -> Result<()> {
    let arrays = result.arrays();
    let name = |i: usize| names.get(i).cloned().unwrap_or_else(|| format!("arr_{i}"));
    let named = arrays.iter().enumerate().map(|(i, &array)| (name(i), array));
    write_atomically(path, |sink| {
        match extension(path).as_str() {
            "npy" => npy::write(sink, arrays[0])?,
            "safetensors" => sink.write_all(&safetensors::to_bytes(named)?)?,
            other if packed::EXTENSIONS.contains(&other) => {
                PackedLiteralWriter::new(sink).write(result)?
            }
            _ => npz::write(sink, named)?,
        }
        Ok(())
    })
}

/// Writes to the file if there is one, and otherwise to standard output.
pub fn emit(path: Option<&Path>, bytes: &[u8]) -> Result<()> {
    write_atomically(path.unwrap_or("-".as_ref()), |sink| Ok(sink.write_all(bytes)?))
}

fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Sink) -> Result<()>) -> Result<()> {
    let attempt = || -> Result<()> {
        if is_stream(path) {
            let mut bytes = Cursor::new(Vec::new());
            write(&mut bytes)?;
            return Ok(match path == "-" {
                true => std::io::stdout()
                    .write_all(bytes.get_ref())
                    .and_then(|()| std::io::stdout().flush()),
                false => std::fs::write(path, bytes.get_ref()),
            }?);
        }
        // A link keeps pointing where it did.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let file = temporary_beside(&path)?;
        let mut sink = BufWriter::new(file.as_file());
        write(&mut sink)?;
        sink.into_inner().map_err(|error| error.into_error())?;
        if let Ok(old) = path.metadata() {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.persist(&path).map_err(|error| error.error)?;
        Ok(())
    };
    attempt().with_context(|| cannot_write(path))
}

/// Standard output, or something that renaming would replace, such as `/dev/null` or a pipe.
fn is_stream(path: &Path) -> bool {
    path == "-" || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

fn temporary_beside(path: &Path) -> Result<NamedTempFile> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if path.is_dir() {
        bail!("it is a folder");
    }
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    let create = |temporary: &Path| {
        #[cfg(unix)]
        crate::interrupt::remove_on_signal(temporary)?;
        File::create_new(temporary)
    };
    Ok(tempfile::Builder::new().prefix(".xla-").make_in(folder, create)?)
}

fn cannot_write(path: &Path) -> String {
    match path == "-" {
        true => "cannot write to standard output".to_owned(),
        false => format!("cannot write {}", path.display()),
    }
}
