//! A stored executable: its program and options, which are compiled again when it is loaded.

use prost::Message;
use xla_service::{Error, Result};

use crate::abi::{InSlice, Out, OwnedBytes};
use crate::client::Client;
use crate::compile::Recipe;
use crate::executable::{Ask, Executable};
use crate::memory::Kind;
use crate::options::Options;

/// The version follows it as one byte, and then a [`Stored`].
const MAGIC: &[u8] = b"xlars executable";
const VERSION: u8 = 1;

#[derive(Message)]
struct Stored {
    /// An `HloModuleProto`.
    #[prost(bytes, tag = "1")]
    module: Vec<u8>,
    /// A `CompileOptionsProto`.
    #[prost(bytes, tag = "2")]
    options: Vec<u8>,
    #[prost(string, repeated, tag = "3")]
    parameter_memory_kinds: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    output_memory_kinds: Vec<String>,
}

pub(crate) fn save(query: &mut Ask<'_, OwnedBytes>) -> Result<()> {
    if !query.subject.callbacks.is_empty() {
        return Err(Error::unimplemented(
            "a program with Python callbacks can be serialised only when xlars stands in as `cpu`",
        ));
    }
    let Recipe { module, parameter_memories, output_memories, options } = &query.subject.recipe;
    let kinds = |kinds: &[Kind]| kinds.iter().map(|kind| kind.name().to_owned()).collect();
    let stored = Stored {
        module: xla_proto::encode_module(module),
        options: options.clone(),
        parameter_memory_kinds: kinds(parameter_memories),
        output_memory_kinds: kinds(output_memories),
    };
    query.reply([MAGIC, &[VERSION], &stored.encode_to_vec()].concat())
}

#[repr(C)]
pub(crate) struct Load {
    client: &'static Client,
    bytes: InSlice<u8>,
    executable: Out<Box<Executable>>,
    /// They replace the stored ones, unless they are empty.
    options: InSlice<u8>,
}

pub(crate) fn load(arguments: &mut Load) -> Result<()> {
    let mut recipe = decode(arguments.bytes.get())
        .map_err(|error| error.context("cannot load the executable"))?;
    if let options @ [_, ..] = arguments.options.get() {
        recipe.options = options.to_vec();
    }
    let (client, options) = (arguments.client, Options::read(&recipe.options)?);
    let debug_options = options.debug_options(client.cluster().client().debug_options().clone())?;
    arguments.executable.set(recipe.compile(client, &options, debug_options)?);
    Ok(())
}

fn decode(bytes: &[u8]) -> Result<Recipe> {
    let stored = match bytes.strip_prefix(MAGIC) {
        Some([VERSION, rest @ ..]) => Stored::decode(rest).map_err(Error::invalid_argument)?,
        Some([version, ..]) => {
            let message = format!(
                "it is in format {version}, and this release of xlars reads format {VERSION}"
            );
            return Err(Error::invalid_argument(message));
        }
        _ => return Err(Error::invalid_argument("it was not serialised by xlars")),
    };
    let memories =
        |kinds: &[String]| kinds.iter().map(|kind| Kind::named(kind)).collect::<Result<_>>();
    Ok(Recipe {
        module: xla_proto::decode_module(&stored.module).map_err(Error::invalid_argument)?,
        parameter_memories: memories(&stored.parameter_memory_kinds)?,
        output_memories: memories(&stored.output_memory_kinds)?,
        options: stored.options,
    })
}
