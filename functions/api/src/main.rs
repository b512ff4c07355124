fn main() -> anyhow::Result<()> {
    spyhop_api_function::main()
}
