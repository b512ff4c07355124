//! Size limits on template operands. MiniJinja charges fuel only for a list's top level, and none for a lazy sequence,
//! so `([range(99999)] * 99999) | upper` would otherwise use unbounded time and memory.

use minijinja::machinery::Instruction;
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, State, Value};

/// The maximum size of one value when fully expanded.
const MAX_VALUE_BYTES: usize = 32 * 1024 * 1024;
/// The size counted for each node, besides its text.
pub const NODE_BYTES: usize = 64;
/// The maximum nesting depth of one value.
const MAX_DEPTH: usize = 100;
/// The nodes that one unit of fuel can traverse. Copying costs one unit per node.
const NODES_PER_FUEL: usize = 4;

/// Filters and tests that do not traverse their operand, or that charge fuel for it themselves.
const SHALLOW_FILTERS: [&str; 7] = ["default", "d", "length", "count", "first", "last", "attr"];
const SHALLOW_TESTS: [&str; 8] =
    ["defined", "undefined", "none", "string", "number", "mapping", "sequence", "iterable"];

/// As [`super::guards::find_guard`], for size checks. A guarded lookup loses its variable name in errors, so `GetItem`
/// is guarded only if `guards_lookups`: the program has a loop and the key is not a string literal.
pub fn find_guard(instruction: &Instruction, guards_lookups: bool) -> Option<(&'static str, usize)> {
    use Instruction::*;
    let operand_count = match instruction {
        GetItem if guards_lookups => return Some(("$item", 2)),
        ApplyFilter(name, count, _) if !SHALLOW_FILTERS.contains(name) => usize::from((*count)?),
        PerformTest(name, count, _) if !SHALLOW_TESTS.contains(name) => usize::from((*count)?),
        CallMethod("changed", count) => usize::from((*count)?),
        UnpackLists(count) => *count,
        BuildMap(pairs @ 1..) => pairs * 2,
        _ => return None,
    };
    Some((if operand_count == 1 { "$charge" } else { "$charge_all" }, operand_count))
}

pub fn register_filters(engine: &mut Environment<'static>) {
    engine.add_filter("$charge", |state: &State, value: Value| charge_size(state, &value, 1).map(|()| value));
    engine.add_filter("$charge_all", |state: &State, operands: Value| {
        charge_size(state, &operands, 1)?;
        operands.reverse()
    });
    engine.add_filter("$item", |state: &State, operands: Value| {
        let (container, key) = (operands.get_item_by_index(0)?, operands.get_item_by_index(1)?);
        // Indexing a lazy sequence iterates over it.
        if container.kind() == ValueKind::Iterable {
            charge_size(state, &container, 1)?;
        }
        charge_size(state, &key, 1)?;
        operands.reverse()
    });
}

/// Adds the size of the node `value`, without its children, to `byte_count`. Fails past `MAX_VALUE_BYTES` or
/// `MAX_DEPTH`.
pub fn add_node_size(value: &Value, depth: usize, byte_count: &mut usize) -> Result<(), Error> {
    *byte_count += NODE_BYTES + value.as_str().map_or(0, str::len);
    if *byte_count > MAX_VALUE_BYTES || depth > MAX_DEPTH { Err(ErrorKind::OutOfFuel.into()) } else { Ok(()) }
}

/// Charges fuel for traversing `value`. Fails if `repeat_count` copies of it would exceed `MAX_VALUE_BYTES`.
pub fn charge_size(state: &State, value: &Value, repeat_count: usize) -> Result<(), Error> {
    let mut byte_count = 0;
    add_tree_size(value, 0, &mut byte_count)?;
    if (byte_count - NODE_BYTES).saturating_mul(repeat_count) > MAX_VALUE_BYTES {
        return Err(ErrorKind::OutOfFuel.into());
    }
    state.consume_fuel((byte_count / (NODE_BYTES * NODES_PER_FUEL)) as u64)
}

fn add_tree_size(value: &Value, depth: usize, byte_count: &mut usize) -> Result<(), Error> {
    add_node_size(value, depth, byte_count)?;
    let Some(object) = value.as_object() else { return Ok(()) };
    let visit = |item| add_tree_size(&item, depth + 1, byte_count);
    if value.kind() != ValueKind::Map {
        return object.try_iter().into_iter().flatten().try_for_each(visit);
    }
    object.try_iter_pairs().into_iter().flatten().flat_map(<[Value; 2]>::from).try_for_each(visit)
}
