//! Options that change how a module is compiled, and `XLA_FLAGS`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

/// Switches for looking into the compiler and for relaxing its numerics.
///
/// ```
/// use xla_service::DebugOptions;
///
/// let options = DebugOptions::default().disable_passes(["algsimp", "inline"]);
/// assert_eq!(options.disabled_passes, ["algsimp", "inline"]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct DebugOptions {
    /// Passes to skip. A name that the backend does not know is an error.
    pub disabled_passes: Vec<String>,
    /// Verify the module after each pass that changes it. The input is always verified.
    pub verify_passes: bool,
    /// A folder for the module before and after optimisation; `-` is standard output.
    pub dump_to: Option<PathBuf>,
    /// Also dump after each pass that changed the module and whose name this expression matches.
    pub dump_hlo_pass_re: Option<String>,
    /// Dump only modules whose name this expression matches.
    pub dump_hlo_module_re: Option<String>,
    /// Let the CPU backend flush subnormal numbers to zero.
    pub cpu_ftz: bool,
    /// Let the CPU backend reassociate and contract floating-point arithmetic.
    pub cpu_enable_fast_math: bool,
    /// Settings that only one backend understands, from `XLARS_OPTIONS=key=value,...` or
    /// `--xla_backend_extra_options=key=value,...`.
    pub backend_extra_options: BTreeMap<String, String>,
    /// `--xla_force_host_platform_device_count`, for whoever makes a client and has no other number.
    pub host_device_count: Option<usize>,
    /// Passes to skip where the backend has them. Flags are shared with other XLA builds, whose
    /// passes differ, so an unknown name here is only a warning.
    pub(crate) passes_disabled_by_flags: Vec<String>,
}

/// Flags that scripts written for XLA often set, and that have nothing to switch here.
const FLAGS_WITHOUT_EFFECT: &[&str] = &[
    "xla_backend_optimization_level",
    "xla_cpu_enable_fast_min_max",
    "xla_cpu_multi_thread_eigen",
    "xla_cpu_use_thunk_runtime",
    "xla_dump_hlo_as_text",
    "xla_llvm_disable_expensive_passes",
];

impl DebugOptions {
    /// The options in `XLA_FLAGS`, and the [backend's](Self::backend_extra_options) in
    /// `XLARS_OPTIONS`, which XLA itself does not read. Both are read once, and warnings go to
    /// standard error.
    pub fn from_env() -> Self {
        static OPTIONS: LazyLock<DebugOptions> = LazyLock::new(|| {
            let flags = std::env::var_os("XLA_FLAGS").unwrap_or_default();
            let (mut options, warnings) = DebugOptions::from_flags(&flags.to_string_lossy());
            warnings.iter().for_each(|warning| eprintln!("warning: XLA_FLAGS: {warning}"));
            options.add_backend_options(
                &std::env::var_os("XLARS_OPTIONS").unwrap_or_default().to_string_lossy(),
            );
            options
        });
        OPTIONS.clone()
    }

    /// Reads flags written as in `XLA_FLAGS`, with a warning for each that it could not use.
    /// Text that does not begin with a flag names a file of flags.
    pub fn from_flags(flags: &str) -> (Self, Vec<String>) {
        let flags = flags.trim();
        let mut options = Self::default();
        let text = match flags.is_empty() || flags.starts_with('-') {
            true => flags.to_owned(),
            false => match std::fs::read_to_string(flags) {
                Ok(text) => text,
                Err(error) => {
                    return (
                        options,
                        vec![format!("`{flags}` is neither a flag nor a file: {error}")],
                    );
                }
            },
        };
        let Some(words) =
            shlex::split(text.trim_start_matches('\u{feff}').replace('\r', " ").as_str())
        else {
            return (options, vec!["a quotation mark is not closed".to_owned()]);
        };
        // Bare words, such as the much-copied `intra_op_parallelism_threads=1`, mean nothing to XLA either.
        let flags = words.iter().filter(|word| word.starts_with('-'));
        let warnings = flags.filter_map(|flag| options.set_flag(flag).err()).collect();
        (options, warnings)
    }

    /// Adds to [`disabled_passes`](Self::disabled_passes).
    #[must_use]
    pub fn disable_passes(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.disabled_passes.extend(names.into_iter().map(Into::into));
        self
    }

    /// Adds passes to skip, as `XLA_FLAGS` does: a name that the backend lacks is only a warning.
    #[must_use]
    pub fn disable_passes_if_known(
        mut self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.passes_disabled_by_flags.extend(names.into_iter().map(Into::into));
        self
    }

    /// The names given to [`disable_passes_if_known`](Self::disable_passes_if_known) or in flags.
    pub fn passes_disabled_if_known(&self) -> &[String] {
        &self.passes_disabled_by_flags
    }

    /// Does what the flag `--name=value` would. The answer is `false` if the flag is not known.
    pub fn set(&mut self, name: &str, value: &str) -> crate::Result<bool> {
        self.set_known(name, Some(value)).map_err(crate::Error::invalid_argument)
    }

    /// Reads `key=value,...`.
    fn add_backend_options(&mut self, text: &str) {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let pairs = items.map(|item| item.split_once('=').unwrap_or((item, "")));
        self.backend_extra_options.extend(pairs.map(|(k, v)| (k.to_owned(), v.to_owned())));
    }

    fn set_flag(&mut self, flag: &str) -> Result<(), String> {
        let (name, value) = flag.split_once('=').map_or((flag, None), |(n, v)| (n, Some(v)));
        let is_known = self.set_known(name, value)?;
        is_known.then_some(()).ok_or_else(|| format!("{name} is not supported, and is ignored"))
    }

    fn set_known(&mut self, name: &str, value: Option<&str>) -> Result<bool, String> {
        let text = || value.ok_or_else(|| format!("{name} needs a value, as in {name}=VALUE"));
        let optional = || text().map(|text| Some(text.to_owned()).filter(|text| !text.is_empty()));
        let list =
            || text().map(|text| text.split(',').map(str::trim).filter(|item| !item.is_empty()));
        let switch = || match value.map(str::to_ascii_lowercase).as_deref() {
            None | Some("true" | "1") => Ok(true),
            Some("false" | "0") => Ok(false),
            Some(other) => Err(format!("{name} is true or false, not `{other}`")),
        };
        match name.trim_start_matches('-') {
            "xla_disable_hlo_passes" => {
                self.passes_disabled_by_flags.extend(list()?.map(String::from))
            }
            "xla_verify_hlo_passes" => self.verify_passes = switch()?,
            "xla_dump_to" => self.dump_to = optional()?.map(PathBuf::from),
            "xla_dump_hlo_pass_re" => self.dump_hlo_pass_re = optional()?,
            "xla_dump_hlo_module_re" => self.dump_hlo_module_re = optional()?,
            "xla_cpu_ftz" => self.cpu_ftz = switch()?,
            "xla_cpu_enable_fast_math" => self.cpu_enable_fast_math = switch()?,
            "xla_force_host_platform_device_count" => {
                self.host_device_count =
                    Some(text()?.parse().map_err(|_| format!("{name} is a number of devices"))?)
            }
            "xla_backend_extra_options" => self.add_backend_options(text()?),
            other if FLAGS_WITHOUT_EFFECT.contains(&other) || other.starts_with("xla_gpu_") => {}
            _ => return Ok(false),
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_as_users_write_them() {
        let (options, warnings) = DebugOptions::from_flags(
            " --xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1\n\
             --xla_dump_to='/tmp/my dumps' --xla_dump_hlo_pass_re=.* --xla_cpu_ftz \
             --xla_disable_hlo_passes=algsimp,cse --xla_backend_extra_options=a=1,b",
        );
        assert_eq!(warnings, [""; 0]);
        assert_eq!(options.dump_to, Some("/tmp/my dumps".into()));
        assert_eq!(options.dump_hlo_pass_re.as_deref(), Some(".*"));
        assert_eq!(options.passes_disabled_if_known(), ["algsimp", "cse"]);
        assert_eq!(options.backend_extra_options["a"], "1");
        assert!(options.cpu_ftz && !options.cpu_enable_fast_math);
    }

    #[test]
    fn a_bad_flag_is_a_warning_and_spoils_no_other() {
        let (options, warnings) = DebugOptions::from_flags(
            "--xla_nope=1 --xla_cpu_ftz=maybe --xla_dump_to --xla_verify_hlo_passes",
        );
        let expected = [
            "--xla_nope is not supported, and is ignored",
            "--xla_cpu_ftz is true or false, not `maybe`",
            "--xla_dump_to needs a value, as in --xla_dump_to=VALUE",
        ];
        assert_eq!(warnings, expected);
        assert!(options.verify_passes);
    }

    #[test]
    fn a_file_of_flags_may_come_from_windows() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}--xla_cpu_ftz=true\r\n--xla_dump_to=out\r\n").unwrap();
        let (options, warnings) = DebugOptions::from_flags(file.path().to_str().unwrap());
        assert_eq!(
            (options.cpu_ftz, options.dump_to, warnings),
            (true, Some("out".into()), vec![])
        );
    }
}
