//! The records in `/run`: small files of `key=value` lines, each replaced whole by a rename. Anyone
//! may read them. Only root changes them, and only under the lock.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::Mode;

use crate::audit::Record;
use crate::error::{Context, Error, Result, if_present};
use crate::names::LeaseId;
use crate::squeue::{GrantedJob, SlurmNode};
use crate::time::Moment;
use crate::trust;

const FOLDER: &str = "/run/warplight-grant";
const TIMEOUT: Duration = Duration::from_secs(120);

/// A folder of records, named by their ids.
#[derive(Clone, Copy)]
pub enum Shelf {
    Leases,
    /// Why a running job got nothing.
    Refusals,
    /// The job for which the module is unrestricted.
    Reloads,
}

/// The text of a record.
pub struct Fields(String);

impl Fields {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn number<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }
}

impl Shelf {
    fn folder(self) -> PathBuf {
        Path::new(FOLDER).join(match self {
            Self::Leases => "leases",
            Self::Refusals => "refusals",
            Self::Reloads => "reloads",
        })
    }

    pub fn list(self) -> Result<Vec<(LeaseId, Fields)>> {
        let folder = self.folder();
        let Some(entries) = if_present(fs::read_dir(&folder)).cannot("list", &folder)? else {
            return Ok(Vec::new());
        };
        trust::folder(&folder)?;
        let mut records = Vec::new();
        for entry in entries {
            let entry = entry.cannot("list", &folder)?;
            let Ok(id) = LeaseId::try_from(entry.file_name().to_string_lossy().into_owned()) else {
                continue;
            };
            let bytes = if_present(fs::read(entry.path())).cannot("read", entry.path())?;
            records.extend(bytes.map(|bytes| (id, Fields(String::from_utf8_lossy(&bytes).into_owned()))));
        }
        records.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(records)
    }

    pub fn has(self, id: &LeaseId) -> bool {
        self.folder().join(id.as_str()).exists()
    }

    pub fn put(self, _: &Lock, id: &LeaseId, fields: &[(&str, String)]) -> Result<()> {
        let (draft, path) = (Path::new(FOLDER).join("draft"), self.folder().join(id.as_str()));
        make(&self.folder())?;
        let line =
            |(key, value): &(&str, String)| format!("{key}={}\n", value.replace(char::is_control, " "));
        fs::write(&draft, fields.iter().map(line).collect::<String>()).cannot("write", &draft)?;
        fs::rename(&draft, &path).cannot("write", &path)
    }

    pub fn remove(self, _: &Lock, id: &LeaseId) -> Result<()> {
        let path = self.folder().join(id.as_str());
        if_present(fs::remove_file(&path)).map(drop).cannot("remove", &path)
    }
}

/// The right to change records and the node. The kernel takes it back from a process that dies.
pub struct Lock {
    _file: File,
}

impl Lock {
    pub fn take() -> Result<Self> {
        rustix::process::umask(Mode::from_raw_mode(0o022));
        make(Path::new(FOLDER))?;
        let path = Path::new(FOLDER).join("lock");
        // Whoever can open it can hold it, so only root can open it.
        let file = File::options().append(true).create(true).mode(0o600).open(&path).cannot("open", &path)?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self { _file: file }),
                Err(TryLockError::Error(error)) => return Err(error).cannot("lock", &path),
                Err(_) if began.elapsed() < TIMEOUT => std::thread::sleep(Duration::from_millis(5)),
                Err(_) => {
                    let (path, seconds) = (path.display(), TIMEOUT.as_secs());
                    return Err(Error::Failed(format!(
                        "{path} has been held for {seconds} s; `fuser` says by whom"
                    )));
                }
            }
        }
    }
}

fn make(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(folder).cannot("make", folder)?;
    trust::folder(folder)
}

impl GrantedJob {
    pub fn from_record(fields: &Fields) -> Option<Self> {
        let conf = fields.get("conf").filter(|it| !it.is_empty()).map(str::to_owned);
        let node = SlurmNode { name: fields.get("node")?.to_owned(), conf };
        Some(Self { number: fields.number("job")?, node })
    }

    pub fn fields(&self) -> [(&'static str, String); 3] {
        [
            ("job", self.number.to_string()),
            ("node", self.node.name.clone()),
            ("conf", self.node.conf.clone().unwrap_or_default()),
        ]
    }
}

#[derive(Clone, Debug)]
pub struct Lease {
    pub id: LeaseId,
    pub user: String,
    pub uid: u32,
    pub until: Moment,
    /// Set if the prolog made it.
    pub job: Option<GrantedJob>,
}

impl Lease {
    /// `None` if the record is damaged.
    pub fn from_record(id: &LeaseId, fields: &Fields) -> Option<Self> {
        let until = Moment {
            unix_ms: fields.number("until_unix_ms")?,
            uptime_ms: fields.number("until_uptime_ms")?,
            boot: fields.get("boot")?.to_owned(),
        };
        Some(Self {
            id: id.clone(),
            user: fields.get("user")?.to_owned(),
            uid: fields.number("uid")?,
            until,
            job: GrantedJob::from_record(fields),
        })
    }

    /// Every readable record, whether or not it has expired.
    pub fn all() -> Result<Vec<Self>> {
        Ok(Shelf::Leases.list()?.iter().filter_map(|(id, fields)| Self::from_record(id, fields)).collect())
    }

    pub fn live() -> Result<Vec<Self>> {
        let now = Moment::now()?;
        Ok(Self::all()?.into_iter().filter(|lease| lease.until.left(&now).is_some()).collect())
    }

    pub fn save(&self, lock: &Lock) -> Result<()> {
        let mut fields = vec![
            ("user", self.user.clone()),
            ("uid", self.uid.to_string()),
            ("until_unix_ms", self.until.unix_ms.to_string()),
            ("until_uptime_ms", self.until.uptime_ms.to_string()),
            ("boot", self.until.boot.clone()),
        ];
        fields.extend(self.job.iter().flat_map(GrantedJob::fields));
        Shelf::Leases.put(lock, &self.id, &fields)
    }

    pub fn audit(&self) -> Record {
        Record::default().with("id", &self.id).with("user", &self.user).with("uid", self.uid)
    }
}
