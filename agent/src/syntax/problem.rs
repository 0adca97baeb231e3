//! What is wrong with a file, and where: as one line for logs, or with an excerpt for people.

use std::{
    cell::{Cell, RefCell},
    fmt,
    sync::Arc,
};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use tidewright_sdk::{Secrets, log::one_line};

use super::{Dialect, Source, Span};

/// A file may not produce more, so that a wrong file of any size is refused quickly.
const MOST_PROBLEMS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub source: Arc<Source>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub severity: Severity,
    /// What is wrong, then the fix.
    pub message: String,
    pub place: Option<Place>,
}

impl Place {
    pub fn error(&self, message: impl Into<String>) -> Problem {
        Problem { severity: Severity::Error, message: message.into(), place: Some(self.clone()) }
    }

    pub fn warning(&self, message: impl Into<String>) -> Problem {
        Problem { severity: Severity::Warning, ..self.error(message) }
    }

    pub fn text(&self) -> &str {
        self.source.text.get(self.span.clone()).unwrap_or_default()
    }

    fn start(&self) -> usize {
        self.source.text.floor_char_boundary(self.span.start.min(self.source.text.trim_end().len()))
    }

    pub fn line(&self) -> usize {
        self.source.text[..self.start()].matches('\n').count() + 1
    }

    /// The first line of the span, and the span within it. Values that may be secret are starred out.
    fn excerpt(&self) -> (String, Span) {
        let text = &self.source.text;
        let start = self.start();
        let from = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let line = text[from..].lines().next().unwrap_or_default();
        let span = start - from..line.floor_char_boundary(self.span.end.max(start) - from).max(start - from);
        let value =
            line.find('=').into_iter().chain(line.find("\":").map(|at| at + 1)).min().map_or(line.len(), |at| at + 1);
        let is_about_the_value = span.start >= value && !span.is_empty();
        let hide_all = Secrets::sounds_secret(line) || line.contains('@');
        let hide_the_rest = self.source.dialect == Dialect::Config;
        let hidden =
            |at: usize| at >= value && (hide_all || (hide_the_rest && !(is_about_the_value && span.contains(&at))));
        let shown = |(at, c): (usize, char)| {
            if hidden(at) && !" \"{}[],".contains(c) { "*".repeat(c.len_utf8()) } else { c.to_string() }
        };
        (line.char_indices().map(shown).collect(), span)
    }
}

impl Problem {
    pub fn error(message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, message: message.into(), place: None }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message) }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub fn with_excerpt(&self) -> String {
        let level = if self.is_error() { Level::ERROR } else { Level::WARNING };
        let mut group = Group::with_title(level.primary_title(one_line(&self.message)));
        if let Some(place) = &self.place {
            let (line, span) = place.excerpt();
            let snippet = Snippet::source(line).line_start(place.line()).path(one_line(&place.source.name));
            group = group.element(snippet.annotation(AnnotationKind::Primary.span(span)));
        }
        Renderer::plain().render(&[group])
    }

    pub fn log(&self) {
        if self.is_error() { tracing::error!("{self}") } else { tracing::warn!("{self}") }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.place {
            Some(place) if place.source.dialect == Dialect::Job => write!(f, "{}: {}", place.source.name, self.message),
            Some(place) => write!(f, "{}:{}: {}", place.source.name, place.line(), self.message),
            None => f.write_str(&self.message),
        }
    }
}

/// Collects problems while reading goes on, so that all are reported at once.
#[derive(Default)]
pub struct Report {
    problems: RefCell<Vec<Problem>>,
    /// Also those that were too many to keep.
    errors: Cell<usize>,
}

impl Report {
    pub fn add(&self, problem: Problem) {
        self.errors.set(self.errors() + usize::from(problem.is_error()));
        let mut problems = self.problems.borrow_mut();
        if problems.len() < MOST_PROBLEMS || (problem.is_error() && self.errors() <= MOST_PROBLEMS) {
            problems.push(problem);
        }
    }

    /// The value, or None once the problem is noted.
    pub fn take<T>(&self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.add(problem)).ok()
    }

    pub fn errors(&self) -> usize {
        self.errors.get()
    }

    pub fn into_problems(self) -> Vec<Problem> {
        let mut problems = self.problems.into_inner();
        problems
            .sort_by_key(|problem| problem.place.as_ref().map(|place| (place.source.name.clone(), place.span.start)));
        problems
    }
}
