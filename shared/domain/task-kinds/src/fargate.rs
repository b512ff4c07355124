//! The task sizes that Fargate supports.

use std::ops::RangeInclusive;

/// Every size as CPU units (1,024 for one vCPU) and MiB of memory, smallest first.
pub fn list_sizes() -> impl Iterator<Item = (u32, u32)> {
    let list_for_cpu = |cpu_units, memory_mib: RangeInclusive<u32>, step_mib| {
        memory_mib.step_by(step_mib).map(move |memory_mib| (cpu_units, memory_mib))
    };
    list_for_cpu(256, 512..=512, 512)
        .chain(list_for_cpu(256, 1024..=2048, 1024))
        .chain(list_for_cpu(512, 1024..=4096, 1024))
        .chain(list_for_cpu(1024, 2048..=8192, 1024))
        .chain(list_for_cpu(2048, 4096..=16384, 1024))
        .chain(list_for_cpu(4096, 8192..=30720, 1024))
        .chain(list_for_cpu(8192, 16384..=61440, 4096))
        .chain(list_for_cpu(16384, 32768..=122880, 8192))
}
