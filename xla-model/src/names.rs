//! Which parameter an array's name means.
//!
//! JAX calls one parameter `params['layer']['w']` in StableHLO and `params__layer____w__.1` in HLO,
//! and people save it as `params.layer.w`, `params/layer/w` or `layer.w`. So each parameter has
//! several spellings, and a name gets the parameters of the most exact one that it fits.

use std::collections::HashMap;

/// For each degree of exactness, the parameters that have each spelling.
#[derive(Debug)]
pub(crate) struct Names([HashMap<String, Vec<usize>>; 4]);

impl Names {
    /// Takes each parameter's name, and the number to know it by.
    pub fn new<'a>(parameters: impl IntoIterator<Item = (&'a str, usize)>) -> Self {
        let mut tables: [HashMap<_, Vec<_>>; 4] = Default::default();
        for (name, number) in parameters {
            // Front ends make names unique with a number, as in `weights.3`.
            let numbered = name.rsplit_once('.').filter(|(_, end)| end.parse::<u64>().is_ok());
            let stem = numbered.map_or(name, |(stem, _)| stem);
            let within_argument = stem.find('[').or_else(|| stem.find("__")).map(|at| &stem[at..]);
            let spellings = [
                Some(name.to_owned()),
                Some(stem.to_owned()),
                Some(words(stem)),
                within_argument.map(words),
            ];
            for (table, spelling) in tables.iter_mut().zip(spellings) {
                if let Some(spelling) = spelling.filter(|spelling| !spelling.is_empty()) {
                    table.entry(spelling).or_default().push(number);
                }
            }
        }
        Self(tables)
    }

    /// The parameters that fit `name` equally well.
    pub fn find(&self, name: &str) -> &[usize] {
        let words = words(name);
        let mut tries = self.0.iter().zip([name, name, &words, &words]);
        tries.find_map(|(table, spelling)| table.get(spelling)).map_or(&[], Vec::as_slice)
    }
}

fn words(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gets_the_parameters_that_it_fits_best() {
        let parameters = [
            "params['layer_0']['w']",
            "params__layer_1____w__.1",
            "x.7",
            "state['x']",
            "old['b']",
            "new['b']",
            "ln.bias",
            "max_y",
        ];
        let names = Names::new(parameters.into_iter().zip(0..));
        for (name, expected) in [
            ("params.layer_0.w", &[0][..]),
            ("layer_0/w", &[0]),
            ("params['layer_1']['w']", &[1]),
            ("layer_1.w", &[1]),
            ("x", &[2]),
            ("x.7", &[2]),
            ("state.x", &[3]),
            ("b", &[4, 5]),
            ("w", &[]),
            ("bias", &[]),
            ("y", &[]),
            ("", &[]),
        ] {
            assert_eq!(names.find(name), expected, "{name}");
        }
    }
}
