//! Translates DolphinScheduler's `$[…]` date placeholders to expressions over `time` and `date`.

use super::arithmetic::{Amount, evaluate_formula};
use super::{Text, quote_string, to_operand};

const DATETIME_FORMAT: &str = "%Y%m%d%H%M%S";
const YEAR_WEEK_NOTE: &str = "`year_week` gives the week-based year: 2021-01-01 is 2020-53, not 2021-53";
const LOCALE_NOTE: &str =
    "`YYYY` and `w` depend on Java's locale; they are now the calendar year and ISO week";

pub struct DateExpression {
    pub expression: String,
    /// A readable name for a variable that holds it.
    pub name: String,
    /// How the result differs from DolphinScheduler's, if it does.
    pub difference: Option<&'static str>,
}

/// Translates `content`, the text between `$[` and `]`, whose `${…}` placeholders are already resolved.
/// Returns `None` if it is not a date expression.
pub fn translate_date(content: &Text) -> Option<DateExpression> {
    let masked = content.to_masked().ok()?;
    let source = masked.trim();
    let add_strftime = |time: &str, format: &str| format!("{time} | strftime({})", quote_string(format));
    let (expression, difference) = match parse_call(source) {
        Some(("timestamp", argument)) => {
            let (time, format) = translate_time(argument, content)?;
            let digit_count = format.replace("%Y", "0000").replace('%', "0").len();
            let time = if format == DATETIME_FORMAT { time } else { add_strftime(&time, &format) };
            ((digit_count == 14).then(|| format!("{time} | timestamp"))?, None)
        }
        Some(("year_week", arguments)) => (translate_year_week(arguments, content)?, Some(YEAR_WEEK_NOTE)),
        _ => {
            let (time, format) = translate_time(source, content)?;
            let is_iso_date = format == "%Y-%m-%d" && time.starts_with("date");
            let note = (source.contains('Y') || format.contains('V')).then_some(LOCALE_NOTE);
            (if is_iso_date { time } else { add_strftime(&time, &format) }, note)
        }
    };
    Some(DateExpression { expression, name: derive_variable_name(source), difference })
}

/// Splits a call such as `add_months(yyyyMMdd, 1)` into the function name and its unparsed arguments.
fn parse_call(source: &str) -> Option<(&str, &str)> {
    let (name, arguments) = source.strip_suffix(')')?.split_once('(')?;
    (name == "timestamp" || (name.contains('_') && name.chars().all(|c| c.is_ascii_lowercase() || c == '_')))
        .then_some((name, arguments))
}

/// Returns an expression for the time that `source` denotes, and its `strftime` format.
fn translate_time(source: &str, full_text: &Text) -> Option<(String, String)> {
    let Some((function, arguments)) = parse_call(source) else {
        return translate_offset_pattern(source, full_text);
    };
    let (pattern, amount) = match arguments.split_once(',') {
        Some((pattern, amount)) => (pattern, evaluate_formula(amount, full_text)?),
        None => (arguments, Amount::Constant(0)),
    };
    // In `add_months(yyyy-MM-01, -1)`, the 01 is text and not an offset.
    let (base, format) = if pattern.contains('d') {
        translate_offset_pattern(pattern, full_text)?
    } else {
        translate_pattern(pattern)?
    };
    let shift_by = |unit: &str| format_shift(unit, &amount);
    let filters = match function.split_once('_')? {
        ("this", "day") => return Some((base, format)),
        ("last", "day") => return Some((base + " | shift(days=-1)", format)),
        ("add", "months") => return Some((base + &shift_by("months"), format)),
        (unit @ ("month" | "week"), "begin") => format!(" | start_of('{unit}'){}", shift_by("days")),
        (unit @ ("month" | "week"), "end") => format!(" | end_of('{unit}'){}", shift_by("days")),
        ("month", "first_day") => shift_by("months") + " | start_of('month')",
        ("month", "last_day") => shift_by("months") + " | end_of('month')",
        ("week", "first_day") => shift_by("weeks") + " | start_of('week')",
        ("week", "last_day") => shift_by("weeks") + " | end_of('week')",
        _ => return None,
    };
    // These functions move the date and keep the time of day.
    let time_expression = match base.starts_with("date") {
        true => base + &filters,
        false => format!("({base}{filters} | strftime('%F ') ~ {base} | strftime('%T'))"),
    };
    Some((time_expression, format))
}

/// Returns the template variable to format (`time` or `date`), and the `strftime` format for `pattern`.
fn translate_pattern(pattern: &str) -> Option<(String, String)> {
    let format = to_strftime_format(pattern)?;
    let mut codes = format.split('%').skip(1).map(|code| code.trim_start_matches(['-', ':', '3']));
    let has_time_of_day = codes.any(|code| code.starts_with(['H', 'I', 'M', 'S', 'p', 'f', 'z', 'Z']));
    Some((if has_time_of_day { "time" } else { "date" }.into(), format))
}

/// As [`translate_pattern`], for a pattern with an optional offset in days. The offset starts at the last `+` or,
/// without one, at the last `-`, if a digit or a placeholder follows.
fn translate_offset_pattern(source: &str, full_text: &Text) -> Option<(String, String)> {
    let is_numeric =
        |index: &usize| source[index + 1..].starts_with(|c: char| c.is_ascii_digit() || full_text.is_mask(c));
    let Some(index) = source.rfind('+').or_else(|| source.rfind('-')).filter(is_numeric) else {
        return translate_pattern(source);
    };
    let (base, format) = translate_pattern(&source[..index])?;
    let (sign, formula) = source[index..].split_at(1);
    let Some(slash) = formula.find('/') else {
        let days = evaluate_formula(&format!("{sign}({formula})"), full_text)?;
        return Some((base + &format_shift("days", &days), format));
    };
    // A fraction of a day, such as `1/24`, is evaluated in minutes, of which a day has 1440.
    let (days, divisors) = formula.split_at(slash);
    let (unit, amount) = match evaluate_formula(&format!("{sign}(1440*({days}){divisors})"), full_text)? {
        Amount::Constant(minutes) if minutes % 60 == 0 => ("hours", Amount::Constant(minutes / 60)),
        minutes => ("minutes", minutes),
    };
    Some((format!("time{}", format_shift(unit, &amount)), format))
}

fn format_shift(unit: &str, amount: &Amount) -> String {
    if *amount == Amount::Constant(0) { String::new() } else { format!(" | shift({unit}={amount})") }
}

/// Translates `year_week(pattern, first_weekday)`. A week belongs to the year of its fourth day.
fn translate_year_week(arguments: &str, full_text: &Text) -> Option<String> {
    let (pattern, first_weekday) = arguments.split_once(',').unwrap_or((arguments, "1"));
    let (base, format) = translate_offset_pattern(pattern, full_text)?;
    let hyphen = if format.replace("%-", "").contains('-') { "-" } else { "" };
    let Amount::Constant(first_weekday) = evaluate_formula(first_weekday, full_text)? else { return None };
    if !(2..=7).contains(&first_weekday) {
        return Some(format!("{base} | strftime('%G{hyphen}%V')"));
    }
    let week_start = format!("{base} | shift(days={}) | start_of('week')", 1 - first_weekday);
    let fourth_day = format!("{week_start} | shift(days={})", first_weekday + 2);
    let week = to_operand(&format!("{fourth_day} | strftime('%-j') | int + 6"));
    Some(format!("{fourth_day} | strftime('%Y{hyphen}') ~ '%02d' | format({week} // 7)"))
}

/// Converts a Java date pattern to a `strftime` format.
fn to_strftime_format(pattern: &str) -> Option<String> {
    let mut format = String::new();
    let mut rest = pattern.chars().peekable();
    let (mut quoted, mut field_count) = (false, 0);
    while let Some(c) = rest.next() {
        match c {
            '\'' if rest.next_if_eq(&'\'').is_some() => format.push('\''),
            '\'' => quoted = !quoted,
            '%' => format.push_str("%%"),
            _ if u32::from(c) >= super::MASK_BASE => return None,
            _ if quoted || !c.is_ascii_alphabetic() => format.push(c),
            _ => {
                let count = 1 + std::iter::from_fn(|| rest.next_if_eq(&c)).count();
                format.push_str(get_strftime_code(c, count)?);
                field_count += 1;
            }
        }
    }
    (!quoted && field_count > 0).then_some(format)
}

/// Returns the `strftime` code for `count` repetitions of Java's pattern `letter`, if there is one.
fn get_strftime_code(letter: char, count: usize) -> Option<&'static str> {
    // Entry `n - 1` is the code for `n` repetitions. An empty entry has no equivalent.
    let codes: &[&str] = match letter {
        'y' | 'Y' => &["%Y", "%y", "%Y", "%Y"],
        'M' => &["%-m", "%m", "%b", "%B"],
        'd' => &["%-d", "%d"],
        'D' => &["%-j", "", "%j"],
        'H' => &["%-H", "%H"],
        'h' => &["%-I", "%I"],
        'm' => &["%-M", "%M"],
        's' => &["%-S", "%S"],
        'S' => &["0", "00", "000", "0000", "00000", "000000"],
        'E' => &["%a", "%a", "%a", "%A"],
        'a' => &["%p"],
        'w' => &["%-V", "%V"],
        'Z' => &["%z", "%z", "%z"],
        'X' | 'x' => &["", "%z", "%:z"],
        'z' => &["%Z", "%Z", "%Z"],
        _ => return None,
    };
    codes.get(count - 1).copied().filter(|form| !form.is_empty())
}

/// Derives a variable name from `source`: `yyyy-MM-dd-1` gives `yyyy_MM_dd_minus_1`.
fn derive_variable_name(source: &str) -> String {
    let mut name = String::new();
    for (index, c) in source.char_indices() {
        match c {
            '-' if !source[index + 1..].starts_with(char::is_alphabetic) => name.push_str("_minus_"),
            '+' => name.push_str("_plus_"),
            _ => name.push(if c.is_ascii_alphanumeric() { c } else { '_' }),
        }
    }
    name.split('_').filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}
