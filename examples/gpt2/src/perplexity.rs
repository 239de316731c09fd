//! How well the model foresees a text.

use anyhow::{Result, ensure};
use xla_backend_cpu::{Client, CompileOptions, Literal};

use crate::Gpt2;

/// The exponential of the mean loss of each token. The text is read in pieces of the model's greatest length, and the
/// first token of each piece is not scored.
pub fn perplexity(client: &Client, model: &Gpt2, text: &[u32]) -> Result<f64> {
    model.check_tokens(text)?;
    let weights = model.weights.values().map(|array| client.share_with_server(array));
    let weights = weights.collect::<Result<Vec<_>, _>>()?;
    let (mut loss, mut count) = (0.0, 0);
    for piece in text.chunks(model.config.n_positions.max(1)).filter(|piece| piece.len() > 1) {
        let program =
            client.compile_cached(&model.loss(piece.len())?, &CompileOptions::default())?;
        let tokens: Vec<_> = piece.iter().map(|&token| token as i32).collect();
        let tokens = client.transfer_to_server(&Literal::vector(&tokens))?;
        let arguments: Vec<_> = [&tokens].into_iter().chain(&weights).collect();
        let total: f32 =
            client.transfer_to_client(&client.execute(&program, &arguments)?)?.get(&[])?;
        (loss, count) = (loss + f64::from(total), count + piece.len() - 1);
    }
    ensure!(count > 0, "the text has fewer than two tokens");
    Ok((loss / count as f64).exp())
}
