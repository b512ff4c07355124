//! A compiled template or expression. It uses MiniJinja's instructions directly, because operators have no hooks for
//! operand checks ([`guards`]), and MiniJinja's own variable analysis drops subscripts such as `tasks['a-b']`.

use super::{TemplateError, engine::ENGINE, guards, is_template, size_limits};
use minijinja::machinery::{self, CodeGenerator, Instruction, Instructions, Token, ast};
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Error, Value};
use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

/// The maximum number of operators in one expression. The compiler recurses along a chain such as `a + b + …`.
const MAX_OPERATORS: usize = 300;
/// The maximum number of `{% %}` tags in one template. The compiler recurses along a chain of `elif` too.
const MAX_STATEMENTS: usize = 300;
/// Tells the interpreter not to cache a filter's lookup.
const UNCACHED: u8 = !0;

static SYNTAX: LazyLock<SyntaxConfig> = LazyLock::new(|| {
    SyntaxConfig::builder().keep_trailing_newline(true).build().expect("the default delimiters are valid")
});

/// The result of running a program.
pub struct Execution {
    /// An expression's value.
    pub value: Value,
    /// A template's output.
    pub text: String,
    /// The MiniJinja fuel that the program consumed.
    pub step_count: u64,
}

pub struct Program<'a> {
    pub instructions: Instructions<'a>,
}

impl<'a> Program<'a> {
    pub fn from_template(source: &'a str) -> Result<Self, TemplateError> {
        let tree = parse_template(source)?;
        Ok(Self::compile(source, |generator| generator.compile_stmt(&tree)))
    }

    pub fn from_expression(source: &'a str) -> Result<Self, TemplateError> {
        check_complexity(source, true)?;
        Ok(Self::from_ast(source, &machinery::parse_expr(source)?))
    }

    /// Compiles the expression if `source` is exactly one `{{ expression }}`.
    pub fn from_single_expression(source: &'a str) -> Option<Self> {
        let tree = is_template(source).then(|| parse_template(source))?.ok()?;
        let ast::Stmt::Template(template) = tree else { return None };
        let [ast::Stmt::EmitExpr(emit)] = &template.children[..] else { return None };
        Some(Self::from_ast(source, &emit.expr))
    }

    fn from_ast(source: &'a str, expression: &ast::Expr<'a>) -> Self {
        Self::compile(source, |generator| {
            generator.compile_expr(expression);
            // Tests a copy of the result for truth, so that an undefined result raises an error with its name.
            let discard_index = generator.add(Instruction::DupTop) + 3;
            generator.add(Instruction::JumpIfTrueOrPop(discard_index));
            generator.add(Instruction::DupTop);
            generator.add(Instruction::DiscardTop);
        })
    }

    fn compile(source: &'a str, emit: impl FnOnce(&mut CodeGenerator<'a>)) -> Self {
        let mut generator = CodeGenerator::new("", source);
        emit(&mut generator);
        Self { instructions: generator.finish().0 }
    }

    pub fn iter_instructions(&self) -> impl Iterator<Item = (u32, &Instruction<'a>)> {
        (0..).map_while(|index| Some((index, self.instructions.get(index)?)))
    }

    /// Returns the path of each non-local variable that the program reads, up to its first non-literal key.
    pub fn list_variable_paths(&self) -> Vec<Vec<String>> {
        let mut locals = HashSet::new();
        let mut paths = indexmap::IndexSet::new();
        for (index, instruction) in self.iter_instructions() {
            match instruction {
                Instruction::StoreLocal(name) => locals.insert(*name),
                Instruction::PushLoop(_) => locals.insert("loop"),
                Instruction::Lookup(name) if locals.contains(name) => continue,
                Instruction::Lookup(name) => paths.insert(self.read_variable_path(name, index + 1)),
                _ => continue,
            };
        }
        paths.into_iter().collect()
    }

    /// Returns `name` followed by the constant keys that the instructions from `index` apply to it.
    pub fn read_variable_path(&self, name: &str, mut index: u32) -> Vec<String> {
        let mut path = vec![name.to_owned()];
        loop {
            let (key, length) = match (self.instructions.get(index), self.instructions.get(index + 1)) {
                (Some(Instruction::GetAttr(key)), _) => (Some(*key), 1),
                (Some(Instruction::LoadConst(key)), Some(Instruction::GetItem)) => (key.as_str(), 2),
                _ => return path,
            };
            let Some(key) = key else { return path };
            path.push(key.to_owned());
            index += length;
        }
    }

    pub fn run(&self, variables: Value) -> Result<Execution, Error> {
        let (instructions, blocks) = (self.insert_guards(), BTreeMap::new());
        let mut text = String::new();
        let mut output = machinery::make_string_output(&mut text);
        let (value, state) =
            machinery::eval(&ENGINE, &instructions, variables, &blocks, &mut output, AutoEscape::None)?;
        let step_count = state.fuel_levels().map_or(0, |(consumed, _)| consumed);
        drop(output);
        Ok(Execution { value: value.unwrap_or_default(), text, step_count })
    }

    /// Returns a copy in which each guarded instruction is replaced by a jump to a trampoline after the end, which runs
    /// the guard and the instruction and jumps back. Existing jump targets stay valid.
    fn insert_guards(&self) -> Instructions<'a> {
        let mut copy = Instructions::new("", self.instructions.source());
        let mut trampolines = Vec::new();
        let first_trampoline = self.iter_instructions().count() as u32 + 1;
        let has_loop = self.iter_instructions().any(|step| matches!(step, (_, Instruction::PushLoop(_))));
        for (index, instruction) in self.iter_instructions() {
            let previous = self.instructions.get(index.wrapping_sub(1));
            let is_literal_key =
                matches!(previous, Some(Instruction::LoadConst(key)) if key.as_str().is_some());
            let guard = guards::find_guard(instruction)
                .or_else(|| size_limits::find_guard(instruction, has_loop && !is_literal_key));
            let Some((filter, operand_count)) = guard else {
                copy.add(instruction.clone());
                continue;
            };
            copy.add(Instruction::Jump(first_trampoline + trampolines.len() as u32));
            let check = Instruction::ApplyFilter(filter, Some(1), UNCACHED);
            let pack = Instruction::BuildList(Some(operand_count));
            let unpack = Instruction::UnpackList(operand_count);
            trampolines.extend(if operand_count == 1 { vec![check] } else { vec![pack, check, unpack] });
            trampolines.extend([instruction.clone(), Instruction::Jump(index + 1)]);
        }
        let skip_trampolines = Instruction::Jump(first_trampoline + trampolines.len() as u32);
        for instruction in [skip_trampolines].into_iter().chain(trampolines) {
            copy.add(instruction);
        }
        copy
    }
}

fn parse_template(source: &str) -> Result<ast::Stmt<'_>, TemplateError> {
    check_complexity(source, false)?;
    Ok(machinery::parse(source, "", SYNTAX.clone())?)
}

fn check_complexity(source: &str, is_expression: bool) -> Result<(), TemplateError> {
    if source.len() <= MAX_OPERATORS {
        return Ok(());
    }
    let (mut operator_count, mut statement_count) = (0, 0);
    for (token, _) in machinery::tokenize(source, is_expression, SYNTAX.clone()).map_while(Result::ok) {
        match token {
            Token::VariableEnd => operator_count = 0,
            Token::BlockEnd => (operator_count, statement_count) = (0, statement_count + 1),
            Token::Ident("and" | "or" | "not" | "if" | "in" | "is") => operator_count += 1,
            Token::Ident(_) | Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Float(_) => {}
            Token::Comma | Token::Colon | Token::ParenClose | Token::BracketClose | Token::BraceClose => {}
            _ => operator_count += 1,
        }
        let cause = match (operator_count > MAX_OPERATORS, statement_count > MAX_STATEMENTS) {
            (true, _) => format!("an expression has more than {MAX_OPERATORS} operators"),
            (_, true) => format!("the template has more than {MAX_STATEMENTS} `{{% %}}` tags"),
            _ => continue,
        };
        return Err(TemplateError { cause, remedy: Some("move the logic into a task".into()), range: None });
    }
    Ok(())
}
