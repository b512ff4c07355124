fn main() -> anyhow::Result<()> {
    spyhop_scheduler_function::main()
}
