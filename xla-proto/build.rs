//! Generates the message types, with no need for protoc.

/// Fields that can be vast. The library reads and writes them itself, a piece at a time.
const STREAMED: &[&str] = &["computations", "instructions", "literal"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    // Crates whose own schemas import ours find them through DEP_XLA_PROTO_INCLUDE.
    println!("cargo::metadata=include={}/proto", std::env::var("CARGO_MANIFEST_DIR")?);
    let mut schema = protox::compile(["xla/hlo.proto"], ["proto"])?;
    for file in &mut schema.file {
        file.source_code_info = None;
        file.message_type.retain(|message| message.name() != "LiteralProto");
        for message in &mut file.message_type {
            message.field.retain(|field| !STREAMED.contains(&field.name()));
        }
    }
    // In order, so that equal modules have equal bytes.
    Ok(prost_build::Config::new().btree_map(["."]).compile_fds(schema)?)
}
