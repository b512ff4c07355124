fn main() -> anyhow::Result<()> {
    spyhop_worker_function::main()
}
