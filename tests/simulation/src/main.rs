//! `spyhop-simulation FIRST [COUNT [THREADS]]` runs `COUNT` seeds, starting at `FIRST`.
//! With `SPYHOP_SIM_TRACE` set, it prints every write to the table.

use std::process::ExitCode;

fn main() -> ExitCode {
    let core_count = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let (first_seed, seed_count, thread_count) = match std::env::args()
        .skip(1)
        .map(|argument| argument.parse())
        .collect::<Result<Vec<u64>, _>>()
        .as_deref()
    {
        Ok(&[first_seed]) => (first_seed, 1, 1),
        Ok(&[first_seed, seed_count]) => (first_seed, seed_count, core_count),
        Ok(&[first_seed, seed_count, thread_count]) => (first_seed, seed_count, thread_count),
        _ => {
            eprintln!("usage: spyhop-simulation FIRST [COUNT [THREADS]]");
            return ExitCode::from(2);
        }
    };
    let report = spyhop_simulation::run_seeds(first_seed..first_seed + seed_count, thread_count as usize);
    report
        .fault_counts
        .iter()
        .for_each(|(fault, injection_count)| println!("{injection_count:>10} {fault:?}"));
    println!(
        "{} seeds, {} runs, {} commands, {} requests, trace {:016x}",
        report.seed_count, report.run_count, report.command_count, report.request_count, report.trace
    );
    report.violations.iter().for_each(|violation| println!("{violation}"));
    if report.violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
