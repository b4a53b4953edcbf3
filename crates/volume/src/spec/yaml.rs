//! YAML as text with places, so that a part can be changed and all else stays as it was typed.

use std::collections::HashMap;
use std::ops::Range;

use saphyr_parser::{Event, Parser, ScalarStyle};
use serde_json::Value;

const DEEPEST: usize = 64;
/// Aliases can make a few lines stand for any amount.
const MOST_NODES: usize = 1_000_000;
/// Text counts as one more node for each so many bytes.
const NODE_BYTES: usize = 64;
/// Each line that is added repeats the indent.
const WIDEST_INDENT: usize = 1000;

#[derive(Clone)]
pub(super) struct Node {
    pub body: Body,
    pub line: usize,
    /// The bytes of its first token.
    place: Range<usize>,
    is_alias: bool,
    size: usize,
    /// How many lists and maps lie within each other, from this one on.
    depth: usize,
}

#[derive(Clone, PartialEq)]
pub(super) enum Body {
    Null,
    /// Numbers and truth values too, as they were typed.
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

pub(super) struct Document {
    pub text: String,
    pub root: Node,
}

/// One step of a path.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Key(&'a str),
    /// The item of a list whose `name` is this.
    Named(&'a str),
}

/// Nodes are equal if they mean the same, wherever they stand.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.body == other.body
    }
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        if let Body::Text(text) = &self.body { Some(text) } else { None }
    }

    /// Empty unless there is a list at `path`.
    pub fn items_at(&self, path: &[Step]) -> &[Self] {
        match path.iter().try_fold(self, |node, &step| node.step(step)).map(|it| &it.body) {
            Some(Body::List(items)) => items,
            _ => &[],
        }
    }

    fn pairs_beside(&self, key: &str) -> impl Iterator<Item = &(Self, Self)> {
        let pairs = if let Body::Map(pairs) = &self.body { &pairs[..] } else { &[] };
        pairs.iter().filter(move |it| it.0.text() != Some(key))
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let Body::Map(pairs) = &self.body else { return None };
        pairs.iter().find(|it| it.0.text() == Some(key)).map(|it| &it.1)
    }

    pub fn step(&self, step: Step) -> Option<&Self> {
        match (step, &self.body) {
            (Step::Key(key), _) => self.get(key),
            (Step::Named(name), Body::List(items)) => {
                items.iter().find(|it| it.get("name").and_then(Self::text) == Some(name))
            }
            _ => None,
        }
    }
}

impl Document {
    pub fn parse(text: String) -> Result<Self, String> {
        let starts: Vec<_> = text.char_indices().map(|it| it.0).chain([text.len()]).collect();
        let (mut open, mut anchors) =
            (Vec::<(Node, usize, Vec<Node>)>::new(), HashMap::<usize, Node>::new());
        let (mut roots, mut count) = (Vec::new(), 0);
        for event in Parser::new_from_str(&text) {
            let (event, span) =
                event.map_err(|it| format!("line {}: {}", it.marker().line(), it.info()))?;
            let byte = |index: usize| starts[index.min(starts.len() - 1)];
            let (line, place) =
                (span.start.line(), byte(span.start.index())..byte(span.end.index()));
            let node = |body| Node {
                body,
                line,
                place: place.clone(),
                is_alias: false,
                size: 1,
                depth: 0,
            };
            let (done, anchor) = match event {
                Event::SequenceStart(..) | Event::MappingStart(..) if open.len() >= DEEPEST => {
                    return Err(format!("line {line}: it is nested too deeply"));
                }
                Event::SequenceStart(anchor, _) => {
                    open.push((node(Body::List(Vec::new())), anchor, Vec::new()));
                    continue;
                }
                Event::MappingStart(anchor, _) => {
                    open.push((node(Body::Map(Vec::new())), anchor, Vec::new()));
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd => {
                    let Some((empty, anchor, items)) = open.pop() else { continue };
                    (filled(empty, items)?, anchor)
                }
                Event::Scalar(value, ScalarStyle::Plain, anchor, None)
                    if ["", "~", "null"].contains(&&*value) =>
                {
                    (node(Body::Null), anchor)
                }
                Event::Scalar(value, _, anchor, _) => {
                    let size = 1 + value.len() / NODE_BYTES;
                    (Node { size, ..node(Body::Text(value.into())) }, anchor)
                }
                Event::Alias(anchor) => {
                    let named = anchors
                        .get(&anchor)
                        .ok_or(format!("line {line}: an alias holds itself"))?;
                    if open.len() + named.depth > DEEPEST {
                        return Err(format!("line {line}: it is nested too deeply"));
                    }
                    count += named.size;
                    (Node { line, place, is_alias: true, ..named.clone() }, 0)
                }
                _ => continue,
            };
            if anchor != 0 {
                count += done.size;
                anchors.insert(anchor, done.clone());
            }
            if count > MOST_NODES {
                return Err(format!("line {line}: its aliases stand for too much"));
            }
            open.last_mut().map_or(&mut roots, |it| &mut it.2).push(done);
        }
        match <[Node; 1]>::try_from(roots) {
            Ok([root @ Node { body: Body::Map(_), .. }]) => Ok(Self { text, root }),
            _ => Err("it must be one YAML document of keys and values".into()),
        }
    }

    /// Removes a key of the root, and its value.
    pub fn remove(self, key: &str) -> Result<Self, String> {
        let Body::Map(pairs) = &self.root.body else { return Ok(self) };
        let Some(at) = pairs.iter().position(|it| it.0.text() == Some(key)) else {
            return Ok(self);
        };
        let (start, next) = (pairs[at].0.place.start, pairs.get(at + 1).map(|it| it.0.place.start));
        let range = if self.inside_bracket(&self.root).is_some() {
            let before = self.text[..start].trim_end();
            next.map_or(
                before.strip_suffix(',').unwrap_or(before).len()
                    ..self.text.rfind('}').unwrap_or(start),
                |it| start..it,
            )
        } else {
            let block = &self.text[start..next.map_or(self.text.len(), |it| self.line_start(it))];
            // Comments in front of the next key are that key's.
            let is_of_next = |line: &&str| {
                line.trim().is_empty() || line.starts_with('#') || line.trim_end() == "..."
            };
            let kept: usize =
                block.split_inclusive('\n').rev().take_while(is_of_next).map(str::len).sum();
            self.line_start(start)..start + block.len() - kept
        };
        self.splice(range, "", key, |root| root.get(key).is_none())
    }

    /// Adds items at the front of the list at `path`, and makes what is missing of the path.
    pub fn add(self, path: &[Step], items: Vec<Value>) -> Result<Self, String> {
        if items.is_empty() {
            return Ok(self);
        }
        let count = self.root.items_at(path).len() + items.len();
        let (mut holder, mut node, mut rest) = (&self.root, &self.root, path);
        while let Some(next) = rest.first().and_then(|&step| node.step(step)) {
            (holder, node, rest) = (node, next, &rest[1..]);
            if node.is_alias || node.get("<<").is_some() {
                return Err(format!(
                    "line {}: volumes must be added here, so write the alias out",
                    node.line
                ));
            }
        }
        let wrap = |value: Value, step: &Step| match (*step, value) {
            (Step::Named(name), Value::Object(mut fields)) => {
                fields.insert("name".into(), name.into());
                vec![Value::Object(fields)].into()
            }
            (Step::Key(key) | Step::Named(key), value) => {
                Value::Object([(key.into(), value)].into_iter().collect())
            }
        };
        let value = rest.iter().rev().fold(Value::Array(items), wrap);
        let (range, text) = match (&node.body, &value) {
            (Body::Null, _) => self
                .after_colon(holder, node)
                .map(|it| (it, format!(" {value}")))
                .ok_or("it cannot be changed")?,
            (Body::List(_), Value::Array(_)) | (Body::Map(_), Value::Object(_))
                if let Some(at) = self.inside_bracket(node) =>
            {
                let (flow, is_empty) = (value.to_string(), node.size == 1);
                (
                    at..at,
                    format!("{}{}", &flow[1..flow.len() - 1], if is_empty { "" } else { ", " }),
                )
            }
            (Body::List(_) | Body::Map(_), _)
                if node.size == 1 && self.inside_bracket(node).is_none() =>
            {
                return Err("it cannot be changed".into());
            }
            (Body::Map(pairs), Value::Object(_)) if std::ptr::eq(node, &self.root) => {
                let last = self
                    .text
                    .trim_end()
                    .strip_suffix("\n...")
                    .map_or(self.text.len(), |it| it.len() + 1);
                let newline = if self.text[..last].ends_with('\n') { "" } else { "\n" };
                let indent = self.indent(pairs[0].0.place.start)?;
                (last..last, format!("{newline}{:indent$}{}\n", "", block(&value, indent)))
            }
            (Body::Map(pairs), Value::Object(_)) => {
                self.in_front(pairs[0].0.place.start, &value)?
            }
            (Body::List(items), Value::Array(_)) => {
                let dash = self.dash_before(&items[0]).ok_or("it cannot be changed")?;
                self.in_front(dash, &value)?
            }
            _ => {
                return Err(format!(
                    "line {}: this is not the kind of value that belongs here",
                    node.line
                ));
            }
        };
        let text = if self.text.contains("\r\n") { text.replace('\n', "\r\n") } else { text };
        let Some(&(Step::Key(key) | Step::Named(key))) = path.first() else { return Ok(self) };
        self.splice(range, &text, key, |root| root.items_at(path).len() == count)
    }

    fn in_front(&self, at: usize, value: &Value) -> Result<(Range<usize>, String), String> {
        let indent = self.indent(at)?;
        Ok((at..at, format!("{}\n{:indent$}", block(value, indent), "")))
    }

    /// The dash of a list's first item.
    fn dash_before(&self, item: &Node) -> Option<usize> {
        let mut end = item.place.start;
        loop {
            let start = self.line_start(end);
            let line = &self.text[start..end];
            if line.trim_start().starts_with('-') {
                return Some(end - line.trim_start().len());
            }
            end = start.checked_sub(1)?;
        }
    }

    /// Where a missing value, `~` or `null` stands.
    fn after_colon(&self, holder: &Node, value: &Node) -> Option<Range<usize>> {
        let Body::Map(pairs) = &holder.body else { return None };
        let key = &pairs.iter().find(|it| std::ptr::eq(&it.1, value))?.0;
        let start = key.place.end + self.text[key.place.end..].find(':')? + 1;
        let typed = matches!(&self.text[value.place.clone()], "~" | "null");
        Some(start..if typed { value.place.end } else { start })
    }

    /// The place after the opening bracket of a list or map in flow style. An anchor may precede it.
    fn inside_bracket(&self, node: &Node) -> Option<usize> {
        let head = &self.text[node.place.clone()];
        let at = head.find(['[', '{', '#']).filter(|&at| !head[at..].starts_with('#'))?;
        Some(node.place.start + at + 1)
    }

    fn line_start(&self, at: usize) -> usize {
        self.text[..at].rfind(['\n', '\r']).map_or(0, |it| it + 1)
    }

    fn indent(&self, at: usize) -> Result<usize, String> {
        let column = self.text[self.line_start(at)..at].chars().count();
        if column > WIDEST_INDENT { Err("it is indented too far".into()) } else { Ok(column) }
    }

    /// YAML has more layouts than the edits know, so the result is read again. It must be
    /// `as_meant`, and differ only below the root's `key`.
    fn splice(
        mut self,
        range: Range<usize>,
        text: &str,
        key: &str,
        as_meant: impl Fn(&Node) -> bool,
    ) -> Result<Self, String> {
        self.text.replace_range(range, text);
        let new = Self::parse(self.text).map_err(|cause| {
            format!("it cannot be rewritten; write out its aliases and try again ({cause})")
        })?;
        if as_meant(&new.root) && self.root.pairs_beside(key).eq(new.root.pairs_beside(key)) {
            return Ok(new);
        }
        Err(format!("it cannot be rewritten; write {key} in block style, and without anchors"))
    }
}

fn filled(empty: Node, items: Vec<Node>) -> Result<Node, String> {
    let size = 1 + items.iter().map(|it| it.size).sum::<usize>();
    let depth = 1 + items.iter().map(|it| it.depth).max().unwrap_or(0);
    if matches!(empty.body, Body::List(_)) {
        return Ok(Node { body: Body::List(items), size, depth, ..empty });
    }
    let mut keys = std::collections::HashSet::new();
    if let Some(again) =
        items.iter().step_by(2).find(|key| key.text().is_some_and(|it| !keys.insert(it)))
    {
        return Err(format!(
            "line {}: the key {:?} comes twice",
            again.line,
            again.text().unwrap_or_default()
        ));
    }
    let mut items = items.into_iter();
    let pairs = std::iter::from_fn(|| items.next().zip(items.next())).collect();
    Ok(Node { body: Body::Map(pairs), size, depth, ..empty })
}

/// In block style, without the indent of its first line. Every string is quoted, so it stays one.
fn block(value: &Value, indent: usize) -> String {
    let lines: Vec<_> = match value {
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(|it| format!("- {}", block(it, indent + 2))).collect()
        }
        Value::Object(fields) if !fields.is_empty() => {
            let field = |(key, value): (&String, &Value)| match value.to_string() {
                flow if flow.len() == 2 || !flow.starts_with(['[', '{']) => {
                    format!("{key}: {flow}")
                }
                _ => format!("{key}:\n{:1$}{2}", "", indent + 2, block(value, indent + 2)),
            };
            fields.iter().map(field).collect()
        }
        _ => return value.to_string(),
    };
    lines.join(&format!("\n{:indent$}", ""))
}
