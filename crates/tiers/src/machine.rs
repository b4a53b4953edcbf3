//! How much memory there is, and how many cores.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The bytes of the machine, or of this process's cgroup if that has fewer.
#[derive(Default)]
pub struct Memory {
    /// In use or not.
    pub total: u64,
    /// What can be had without swapping.
    pub free: u64,
}

impl Memory {
    /// `in_files` is what the caller knows to lie in tmpfs, which a cgroup pays for too.
    pub fn measure(in_files: u64) -> Self {
        let Ok(mut system) = System::new() else { return Self::default() };
        system.refresh_memory();
        let (mut total, mut free) = (system.total_memory(), system.available_memory());
        let this = sysinfo::Pid::from_u32(std::process::id());
        let nothing_else = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[this]), false, nothing_else);
        if let Some(cgroup) = system.process(this).and_then(|process| process.cgroup_limits()) {
            total = total.min(cgroup.total_memory);
            // A cgroup's own idea of free memory leaves out the page cache, which gives way.
            free = free.min(cgroup.total_memory.saturating_sub(cgroup.rss + in_files));
        }
        Self { total, free }
    }
}

/// One rank's share. The machine's cores are divided, not the usable ones: a launcher may have
/// divided those already.
pub fn own_cores(local_ranks: usize) -> usize {
    let usable = std::thread::available_parallelism().map_or(1, usize::from);
    let cores = sysinfo::RefreshKind::nothing().with_cpu(sysinfo::CpuRefreshKind::nothing());
    let machine = System::new_with_specifics(cores).map_or(usable, |it| it.cpus().len());
    machine.div_ceil(local_ranks.max(1)).clamp(1, usable)
}
