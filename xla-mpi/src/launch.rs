//! What the launcher tells a process.

use std::num::NonZeroUsize;
use std::path::PathBuf;

/// This process's place in a job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// Its number.
    pub rank: usize,
    /// The number of processes.
    pub ranks: usize,
    /// How many of them are on this machine.
    pub neighbours: usize,
    libraries: &'static [&'static str],
}

const OPEN_MPI: &[&str] = &["libmpi.so.40", "libmpi.40.dylib", "libmpi_abi.so.1"];
const MPICH: &[&str] = &["libmpich.so.12", "libmpi.so.12", "libmpi.12.dylib", "libmpi_abi.so.1"];
const ANY: &[&str] = &["libmpi.so.40", "libmpich.so.12", "libmpi.so.12", "libmpi_abi.so.1"];

/// The variables for the rank, the number of ranks and the number on this machine, and the libraries that suit them.
const LAUNCHERS: [([&str; 3], &[&str]); 3] = [
    (["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"], OPEN_MPI),
    (["PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"], MPICH),
    (["PMIX_RANK", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS_PER_NODE"], ANY),
];

impl Launch {
    /// What the environment says, if `mpiexec` or `srun` started this process.
    pub fn from_env() -> Option<Self> {
        LAUNCHERS.iter().find_map(|&(names, libraries)| {
            let [rank, ranks, neighbours] =
                names.map(|name| std::env::var(name).ok()?.parse().ok());
            Some(Self {
                rank: rank?,
                ranks: ranks?,
                neighbours: neighbours.unwrap_or(1).max(1),
                libraries,
            })
        })
    }

    /// The cores that the launcher has bound it to, or else its share of them all.
    pub(crate) fn threads(&self) -> Option<NonZeroUsize> {
        let allowed = std::thread::available_parallelism().ok()?;
        Some(
            NonZeroUsize::new(crate::library::cores_online() / self.neighbours)
                .map_or(NonZeroUsize::MIN, |share| share.min(allowed)),
        )
    }

    /// The libraries to try: those that were installed with the launcher, then the system's.
    pub(crate) fn libraries(&self) -> Vec<PathBuf> {
        if let Some(chosen) = std::env::var_os("XLARS_MPI_LIBRARY").filter(|name| !name.is_empty())
        {
            return vec![chosen.into()];
        }
        let beside = launcher().and_then(|launcher| Some(launcher.parent()?.with_file_name("lib")));
        let installed =
            beside.iter().flat_map(|folder| self.libraries.iter().map(|name| folder.join(name)));
        installed
            .filter(|path| path.exists())
            .chain(self.libraries.iter().map(PathBuf::from))
            .collect()
    }
}

#[cfg(unix)]
fn launcher() -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id())).ok()
}

#[cfg(not(unix))]
fn launcher() -> Option<PathBuf> {
    None
}
