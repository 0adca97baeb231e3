//! The history's file: a redb table from policy ID and start time to a run's JSON.

use std::{
    ops::{ControlFlow, RangeInclusive},
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    time::{Duration, Instant},
};

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use super::Entry;

const FORMAT: u64 = 1;
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// The time is in Unix microseconds.
const RUNS: TableDefinition<(&str, i64), &[u8]> = TableDefinition::new("runs");
/// The kernel caches the file too.
const CACHE: usize = 256 << 10;
const REST: Duration = Duration::from_secs(30);

pub struct Disk {
    path: PathBuf,
    open: Option<Database>,
    damaged: bool,
    /// When it last failed, and why.
    failed: Option<(Instant, String)>,
}

impl Disk {
    pub fn new(path: PathBuf) -> Self {
        Self { path, open: None, damaged: false, failed: None }
    }

    /// After a failure the file is closed and left alone for a while. A damaged one is set aside, and a new one begun.
    pub fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, String>) -> Result<T, String> {
        if let Some((_, why)) = self.failed.as_ref().filter(|(at, _)| at.elapsed() < REST) {
            return Err(why.clone());
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(|_| {
            self.damaged = true;
            Err("it is damaged".into())
        });
        let Err(why) = outcome else { return outcome };
        let _ = catch_unwind(AssertUnwindSafe(|| self.open = None));
        let why = format!("{}: {why}", self.path.display());
        let aside = self.path.with_extension(format!("redb.{}", jiff::Timestamp::now().as_second()));
        if std::mem::take(&mut self.damaged) && std::fs::rename(&self.path, &aside).is_ok() {
            return Err(format!("{why}; it is kept as {}, and a new file is begun", aside.display()));
        }
        self.failed = Some((Instant::now(), why.clone()));
        Err(why)
    }

    fn with<T>(&mut self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> Result<T, String> {
        let opened = self.open.take().map_or_else(|| self.connect(), |database| Ok((database, FORMAT)));
        let outcome = match opened {
            Ok((database, FORMAT)) => work(self.open.insert(database)),
            Ok((_, other)) => return Err(format!("it has format {other}, and this release reads {FORMAT}")),
            Err(error) => Err(error),
        };
        outcome.map_err(|error| {
            use std::io::ErrorKind::{InvalidData, UnexpectedEof};
            self.damaged = matches!(&error, redb::Error::Corrupted(_))
                || matches!(&error, redb::Error::Io(io) if matches!(io.kind(), InvalidData | UnexpectedEof));
            error.to_string()
        })
    }

    fn connect(&self) -> Result<(Database, u64), redb::Error> {
        self.path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let database = Database::builder().set_cache_size(CACHE).create(&self.path)?;
        let change = database.begin_write()?;
        let stored = change.open_table(META)?.get("format")?.map(|format| format.value());
        if stored.is_none() {
            change.open_table(META)?.insert("format", FORMAT)?;
            change.open_table(RUNS)?;
            change.commit()?;
        }
        Ok((database, stored.unwrap_or(FORMAT)))
    }

    pub fn write(&mut self, entries: &[Entry]) -> Result<(), String> {
        self.with(|database| {
            let change = database.begin_write()?;
            let mut runs = change.open_table(RUNS)?;
            for entry in entries {
                runs.insert((entry.policy.as_str(), entry.since), &*entry.json)?;
            }
            drop(runs);
            Ok(change.commit()?)
        })
    }

    /// Shows `visit` each run's start and JSON, newest first, until it has had enough.
    pub fn read_back(
        &mut self,
        policy: &str,
        starts: RangeInclusive<i64>,
        mut visit: impl FnMut(i64, &[u8]) -> ControlFlow<()>,
    ) -> Result<(), String> {
        self.with(|database| {
            let runs = database.begin_read()?.open_table(RUNS)?;
            for row in runs.range((policy, *starts.start())..=(policy, *starts.end().max(starts.start())))?.rev() {
                let (key, json) = row?;
                if visit(key.value().1, json.value()).is_break() {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Removes what began before `oldest`, and all but the newest `most`.
    pub fn prune(&mut self, oldest: i64, most: usize) -> Result<(), String> {
        self.with(|database| {
            let change = database.begin_write()?;
            let mut runs = change.open_table(RUNS)?;
            let mut starts = runs.iter()?.map(|row| Ok(row?.0.value().1)).collect::<Result<Vec<i64>, redb::Error>>()?;
            starts.sort_unstable_by_key(|start| std::cmp::Reverse(*start));
            let oldest = starts.get(most).map_or(oldest, |first_to_go| oldest.max(first_to_go + 1));
            runs.retain(|(_, since), _| since >= oldest)?;
            drop(runs);
            Ok(change.commit()?)
        })
    }
}
