//! The loop that runs the network, one token at a time.

use anyhow::{Result, ensure};
use xla_backend_cpu::{Argument, Client, Data, ExecuteOptions, Literal, Program};

use crate::Gpt2;

/// How to continue a prompt.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The most tokens to add.
    pub new_tokens: usize,
    /// At 0 the likeliest token is taken. At 1 each is drawn with its probability.
    pub temperature: f64,
    /// Chooses the draws.
    pub seed: u32,
}

/// The tokens that follow a prompt. Each is computed when it is asked for.
pub struct Generator {
    client: Client,
    /// Shapes are static, so the prompt has a program of its own. Compiling takes milliseconds.
    read_prompt: Program,
    read_token: Program,
    weights: Vec<Data>,
    cache: Vec<Data>,
    /// The tokens that are not in the cache yet, and the number that are.
    unread: Vec<i32>,
    position: usize,
    capacity: usize,
    end_of_text: Option<u32>,
    seed: u32,
}

impl Generator {
    /// Compiles `model` for this prompt and this many new tokens.
    pub fn new(client: &Client, model: &Gpt2, prompt: &[u32], options: Options) -> Result<Self> {
        let (config, count) = (&model.config, prompt.len());
        let capacity = count.saturating_add(options.new_tokens);
        ensure!(count > 0, "the prompt is empty");
        ensure!(
            capacity <= config.n_positions,
            "the prompt's {count} tokens and {} new ones are more than the model's limit of {}",
            options.new_tokens,
            config.n_positions
        );
        model.check_tokens(prompt)?;

        let read_prompt = client.compile(&model.step(count, capacity, options.temperature)?)?;
        let read_token = client.compile(&model.step(1, capacity, options.temperature)?)?;
        let weights = model.weights.values().map(|array| client.share_with_server(array));
        let cache_shapes = &read_token.signature().parameters[2 + model.weights.len()..];
        let cache =
            cache_shapes.iter().map(|shape| client.transfer_to_server(&Literal::zeros(shape)?));
        Ok(Self {
            client: client.clone(),
            weights: weights.collect::<Result<_, _>>()?,
            cache: cache.collect::<Result<_, _>>()?,
            read_prompt,
            read_token,
            unread: prompt.iter().map(|&token| token as i32).collect(),
            position: 0,
            capacity,
            end_of_text: config.eos_token_id,
            seed: options.seed,
        })
    }

    /// The next token, or `None` at the end of the text.
    pub fn next_token(&mut self) -> Result<Option<u32>> {
        let Self { client, position, .. } = self;
        if self.unread.is_empty() || *position + self.unread.len() == self.capacity {
            return Ok(None);
        }
        let program = if *position == 0 { &self.read_prompt } else { &self.read_token };
        let tokens = client.transfer_to_server(&Literal::vector(&self.unread))?;
        let start = client.transfer_to_server(&Literal::scalar(*position as i32))?;
        *position += self.unread.drain(..).len();

        // The cache is donated, so the program writes the new keys and values straight into it.
        let borrowed = [&tokens, &start].into_iter().chain(&self.weights).map(Argument::Borrowed);
        let donated = self.cache.drain(..).map(Argument::Donated);
        let options =
            ExecuteOptions::default().with_seed(u64::from(self.seed) << 32 | *position as u64);
        let result = client.execute_with(program, borrowed.chain(donated), &options)?;
        self.cache = client.deconstruct_tuple(&result)?;

        let token: i32 = client.transfer_to_client(&self.cache.remove(0))?.get(&[])?;
        if self.end_of_text == Some(token as u32) {
            return Ok(None);
        }
        self.unread.push(token);
        Ok(Some(token as u32))
    }
}
