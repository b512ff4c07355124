fn main() -> anyhow::Result<()> {
    spyhop_trigger_function::main()
}
