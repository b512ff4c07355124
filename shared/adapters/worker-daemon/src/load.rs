//! Measures CPU and memory utilization, from 0 to 1: the higher of the machine's and, if it has limits, the cgroup's.
//! Without `/proc` and `/sys/fs/cgroup`, both are 0.

use std::{fs, time::Instant};

/// Cumulative CPU time. Both fields have the same unit, which depends on the source.
struct CpuTime {
    used: f64,
    available: f64,
}

pub struct LoadMeter {
    started_at: Instant,
    /// The previous sample of the machine, then of the cgroup. `None` if it could not be read.
    last_cpu_times: [Option<CpuTime>; 2],
}

impl LoadMeter {
    pub fn new() -> Self {
        let started_at = Instant::now();
        Self { started_at, last_cpu_times: [read_machine_cpu(), read_cgroup_cpu(started_at)] }
    }

    /// Returns the utilization since the previous call.
    pub fn measure_cpu(&mut self) -> f32 {
        let current_times = [read_machine_cpu(), read_cgroup_cpu(self.started_at)];
        let previous_times = std::mem::replace(&mut self.last_cpu_times, current_times);
        get_max_utilization([0, 1].map(|index| {
            let (current, previous) = (self.last_cpu_times[index].as_ref()?, previous_times[index].as_ref()?);
            Some((current.used - previous.used) / (current.available - previous.available))
        }))
    }
}

pub fn measure_memory() -> f32 {
    let read_cgroup_memory = || {
        let cache_bytes = read_cgroup_number("memory.stat", "inactive_file", 1)?;
        let used_bytes = read_cgroup_number("memory.current", "", 0)? - cache_bytes;
        Some(used_bytes / read_cgroup_number("memory.max", "", 0)?)
    };
    get_max_utilization([read_machine_memory(), read_cgroup_memory()])
}

cfg_select! {
    target_os = "linux" => {
        use procfs::{Current, CurrentSI, KernelStats, Meminfo};

        fn read_machine_cpu() -> Option<CpuTime> {
            let ticks = KernelStats::current().ok()?.total;
            let used = ticks.user + ticks.nice + ticks.system + ticks.irq? + ticks.softirq? + ticks.steal?;
            Some(CpuTime { used: used as f64, available: (used + ticks.idle + ticks.iowait?) as f64 })
        }

        fn read_machine_memory() -> Option<f64> {
            let memory = Meminfo::current().ok()?;
            Some(1.0 - memory.mem_available? as f64 / memory.mem_total as f64)
        }
    }
    _ => {
        fn read_machine_cpu() -> Option<CpuTime> {
            None
        }

        fn read_machine_memory() -> Option<f64> {
            None
        }
    }
}

fn read_cgroup_cpu(started_at: Instant) -> Option<CpuTime> {
    let cpu_count = read_cgroup_number("cpu.max", "", 0)? / read_cgroup_number("cpu.max", "", 1)?;
    let available = started_at.elapsed().as_micros() as f64 * cpu_count;
    Some(CpuTime { used: read_cgroup_number("cpu.stat", "usage_usec", 1)?, available })
}

/// Parses the word at index `column` of the first line that starts with `prefix`.
fn read_cgroup_number(file_name: &str, prefix: &str, column: usize) -> Option<f64> {
    let text = fs::read_to_string(format!("/sys/fs/cgroup/{file_name}")).ok()?;
    text.lines().find(|line| line.starts_with(prefix))?.split_whitespace().nth(column)?.parse().ok()
}

fn get_max_utilization(utilizations: [Option<f64>; 2]) -> f32 {
    utilizations.into_iter().flatten().fold(0.0, f64::max).min(1.0) as f32
}
