//! Translates HTTP tasks.

use crate::source::{LenientJson, Task};
use crate::text::{Segment, Text};
use crate::yaml::{Map, Node};
use crate::{Result, scope::Scope};
use serde_json::Value;
use spyhop_task_kinds::{get_secret_name, list_secret_names};

/// DolphinScheduler's default `connectTimeout` and `socketTimeout`.
const DEFAULT_TIMEOUT_MILLIS: i64 = 60_000;
/// The keys of `taskParams` that are not reported as "not imported", separated by spaces.
pub const KNOWN_KEYS: &str =
    "url httpMethod httpParams httpBody httpCheckCondition condition connectTimeout socketTimeout";

pub fn translate_http(scope: &mut Scope, task: &Task) -> Result<Map> {
    let params = &task.params;
    let method = params.get_enum("httpMethod");
    let mut keys = Map::from_entry("method", if method.is_empty() { "GET" } else { &method });
    keys.set("url", translate_url(scope.expand_text(params.get_text("url").trim())?)?);

    let [mut query, mut headers, mut fields] = [(); 3].map(|()| Map::default());
    for param in params.get_list("httpParams").iter().filter(|param| !param.get_text("prop").is_empty()) {
        let (name, value) = (param.get_text("prop"), scope.expand_text(&param.get_text("value"))?);
        let location = param.get_enum("httpParametersType");
        let target = match location.as_str() {
            "HEADERS" | "HEADER" => &mut headers,
            "BODY" => &mut fields,
            _ => &mut query,
        };
        if target.has_key(&name) {
            return Err(format!("it sends `{name}` twice; write both into `url` or the body"));
        }
        if name.eq_ignore_ascii_case("authorization") && value.to_constant().is_some() {
            scope.add_manual_step("its `Authorization` header is in the file as plain text; use a secret");
        }
        let node = match location.as_str() {
            "BODY" => translate_body_parameter(scope, &param.get_text("value"), &value)?,
            _ => value.to_node()?,
        };
        target.set(&name, node);
    }
    let body = scope.expand_text(params.get_text("httpBody").trim())?;
    let body = match (body.0.is_empty(), fields == Map::default()) {
        (true, true) => None,
        _ if matches!(method.as_str(), "" | "GET" | "HEAD") => {
            scope.add_difference("its body is omitted, because its method sends none");
            None
        }
        (true, false) => Some(("json", fields.into())),
        (false, _) => Some(translate_body(&body, fields, &mut headers)?),
    };
    keys.set_unless_empty("query", query);
    keys.set_unless_empty("headers", headers);
    if let Some((key, node)) = body {
        keys.set(key, node);
    }

    let condition = params.get_text("condition");
    match params.get_enum("httpCheckCondition").as_str() {
        "STATUS_CODE_CUSTOM" => keys.set("status", params.get_integer("condition")?),
        check @ ("BODY_CONTAINS" | "BODY_NOT_CONTAINS") => {
            let key = if check == "BODY_CONTAINS" { "contains" } else { "not_contains" };
            keys.set(key, Text::literal(condition).to_template()?);
            scope.add_difference("it also needs a 2xx status, and an empty body passes `not_contains`");
        }
        _ => keys.set("status", 200),
    }
    let is_custom_timeout = |key| ![0, DEFAULT_TIMEOUT_MILLIS].contains(&scope.read_integer(params, key));
    if ["connectTimeout", "socketTimeout"].into_iter().any(is_custom_timeout) {
        scope.add_difference("connect and socket timeouts are omitted; `timeout` covers the whole request");
    }
    Ok(Map::from_entry("http", Node::BlockMap(keys)))
}

/// URL-encodes the placeholders in the query string. Those before the `?` are not encoded: they may hold a
/// hostname or a path.
fn translate_url(mut url: Text) -> Result<Node> {
    if url.0.is_empty() {
        return Err("it has no URL".into());
    }
    let mut in_query = false;
    for segment in &mut url.0 {
        match segment {
            Segment::Literal(text) => in_query |= text.contains('?'),
            _ if in_query => *segment = segment.with_filter("urlencode")?,
            _ => {}
        }
    }
    url.to_node()
}

/// Returns the task's key for `body`, and its value. JSON whose placeholders are all in strings becomes `json`.
/// Anything else is sent as text.
fn translate_body(body: &Text, mut fields: Map, headers: &mut Map) -> Result<(&'static str, Node)> {
    let masked = body.to_masked()?;
    if let Some(json) = parse_container(&masked).filter(|json| json.is_object() || fields == Map::default())
        && let Some(node) = unmask_json(&json, body)
    {
        let Node::Map(map) = node else { return Ok(("json", node)) };
        fields.append(map);
        return Ok(("json", fields.into()));
    }
    if fields != Map::default() {
        return Err("it has both BODY parameters and a body that is not a JSON object".into());
    }
    if !masked.starts_with(['{', '[']) {
        return Ok(("body", body.to_node()?));
    }
    if !headers.keys().any(|name| name.eq_ignore_ascii_case("Content-Type")) {
        headers.set("Content-Type", "application/json");
    }
    Ok(("body", encode_placeholders(body)?.to_template()?.into()))
}

/// A BODY parameter that holds a JSON object or array is sent as that. Any other is a string.
fn translate_body_parameter(scope: &mut Scope, source: &str, value: &Text) -> Result<Node> {
    let Ok(masked) = value.to_masked() else { return create_string_node(value) };
    let with_numbers = masked.replace(|c| value.is_mask(c), "1");
    let parse_when_rendered = |text: &Text| {
        Text::from(Segment::Expression(text.to_expression()?).with_filter("fromjson")?).to_node()
    };
    let node = if let Some(node) = parse_container(&masked).and_then(|json| unmask_json(&json, value)) {
        node
    } else if parse_container(&with_numbers).is_some_and(|json| list_secret_names(&json).is_empty()) {
        parse_when_rendered(&encode_placeholders(value)?)?
    } else if let [Segment::Expression(_)] = &value.0[..]
        && let Some(default) = scope.resolve_with_defaults(source)?
        && default.value.to_constant().is_some_and(|text| parse_container(&text).is_some())
    {
        parse_when_rendered(value)?
    } else {
        return create_string_node(value);
    };
    scope.add_difference("a BODY parameter with a JSON object or array is sent as JSON, not as a string");
    Ok(node)
}

/// Parses `text` if it is a JSON object or array.
fn parse_container(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok().filter(|json: &Value| json.is_object() || json.is_array())
}

/// Returns a node that always renders to a string. Under `json`, a single expression would keep its own type, so it
/// gets the `string` filter.
fn create_string_node(text: &Text) -> Result<Node> {
    let [segment @ (Segment::Expression(_) | Segment::Date(_))] = &text.0[..] else { return text.to_node() };
    Text::from(segment.with_filter("string")?).to_node()
}

/// Encodes each placeholder of the JSON text `body` as one value: string content inside quotes, and JSON outside them.
fn encode_placeholders(body: &Text) -> Result<Text> {
    let (mut text, mut quoted, mut escaped) = (Text::default(), false, false);
    for c in body.to_masked()?.chars() {
        match body.get_masked_segment(c) {
            Some(segment) if quoted => {
                let json = segment.with_filter("string | tojson")?.to_expression()?;
                text.0.push(Segment::Expression(format!("({json})[1:-1]")));
            }
            Some(segment) => text.0.push(segment.with_filter("fromjson | tojson")?),
            None => text.push_str(&c.to_string()),
        }
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
    }
    Ok(text)
}

/// Converts the masked `json` to a node. `None` if a key holds a placeholder, or an object looks like a secret reference.
fn unmask_json(json: &Value, body: &Text) -> Option<Node> {
    let convert = |value| unmask_json(value, body);
    Some(match json {
        _ if get_secret_name(json).is_some() => return None,
        Value::String(text) => create_string_node(&body.unmask(text)).ok()?,
        Value::Array(items) => Node::List(items.iter().map(convert).collect::<Option<_>>()?),
        Value::Object(map) => {
            let entries = map.iter().map(|(key, value)| body.unmask(key).to_constant().zip(convert(value)));
            Node::Map(entries.collect::<Option<_>>()?)
        }
        other => other.into(),
    })
}
