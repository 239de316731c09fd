//! Ranks sentences by how near they are in meaning to the first.
//!
//! ```sh
//! cargo run --release -p embeddings --features cli -- "How do I bake bread?" "Knead the dough" "Stocks fell"
//! ```

use anyhow::{Error, Result, ensure};
use ndarray::{Array2, Array3, Axis};
use tokenizers::{Encoding, PaddingParams, Tokenizer};
use xla_model::Model;

const MODEL: &str = "Xenova/all-MiniLM-L6-v2";

/// A row of length 1 for each sentence: the direction of the mean of its tokens' states.
fn embed(model: &Model, tokenizer: &Tokenizer, sentences: &[String]) -> Result<Array2<f32>> {
    let batch = tokenizer.encode_batch(sentences.to_vec(), true).map_err(Error::from_boxed)?;
    let table = |part: fn(&Encoding) -> &[u32]| {
        Array2::from_shape_fn((batch.len(), batch[0].len()), |(i, j)| i64::from(part(&batch[i])[j]))
    };
    let mask = table(Encoding::get_attention_mask);
    let outputs = model
        .call()
        .with("input_ids", table(Encoding::get_ids))
        .with("token_type_ids", table(Encoding::get_type_ids))
        .with("attention_mask", &mask)
        .run()?;
    let states: Array3<f32> = outputs.get("last_hidden_state")?;

    let sums =
        (states * mask.mapv(|is_token| is_token as f32).insert_axis(Axis(2))).sum_axis(Axis(1));
    let lengths = sums.map_axis(Axis(1), |row| row.dot(&row).sqrt());
    Ok(sums / lengths.insert_axis(Axis(1)))
}

fn main() -> Result<()> {
    let sentences = std::env::args_os().skip(1).map(|text| text.to_string_lossy().into_owned());
    let sentences: Vec<_> = sentences.collect();
    ensure!(sentences.len() > 1, "give a sentence, and then some to compare it with");

    let model = Model::open(hub::find(MODEL, "onnx/model.onnx")?)?;
    let mut tokenizer =
        Tokenizer::from_file(hub::find(MODEL, "tokenizer.json")?).map_err(Error::from_boxed)?;
    // To the longest sentence, and not to a fixed length: each size gets code of its own.
    tokenizer.with_padding(Some(PaddingParams::default()));

    let embeddings = embed(&model, &tokenizer, &sentences)?;
    let mut ranked: Vec<_> =
        embeddings.dot(&embeddings.row(0)).into_iter().zip(&sentences).skip(1).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.iter().for_each(|(cosine, sentence)| println!("{cosine:6.3}  {sentence}"));
    Ok(())
}
