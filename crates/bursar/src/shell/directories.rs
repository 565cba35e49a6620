//! Checking, growing and wiping the directories of a bookie that is not running.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use bursar_admin::Admin;
use serde_json::json;

use super::cluster::Consent;
use super::renaming::{Form, rename_local};
use super::{Local, Shell, confirm_in};
use crate::table::Cell;

#[derive(clap::Subcommand)]
#[command(rename_all = "lower")]
pub enum Command {
    /// Check that this bookie would start as a new one: no data, no cookie, not registered
    InitBookie,
    /// Delete this bookie's data
    BookieFormat {
        #[command(flatten)]
        consent: Consent,
        /// Delete its cookie too
        #[arg(short, long = "deleteCookie")]
        delete_cookie: bool,
    },
    /// Rename this bookie, add its new directories, or list or delete its cookies
    #[command(group = clap::ArgGroup::new("action").required(true))]
    UpdateCookie {
        /// Give its data the id that the settings now make, in ledgers too
        #[arg(short = 'b', long = "bookieId", value_name = "FORM", group = "action")]
        form: Option<Form>,
        /// As `expandstorage`
        #[arg(short, long, group = "action")]
        expandstorage: bool,
        /// List where its cookies are
        #[arg(short, long, group = "action")]
        list: bool,
        /// Delete the cookie of a bookie that has no data; with `force`, do not ask first
        #[arg(short, long, value_name = "force", num_args = 0..=1, group = "action")]
        #[arg(value_parser = ["force"], hide_possible_values = true)]
        delete: Option<Option<String>>,
    },
    /// Have new, empty directories join this bookie now; a start does that too
    ExpandStorage,
}

impl Command {
    pub(super) async fn run(self, shell: &mut Shell) -> Result<()> {
        let local = shell.local()?;
        match self {
            Self::InitBookie => check_new(shell, local).await,
            Self::BookieFormat { consent, delete_cookie } => {
                format(shell, local, &consent, delete_cookie).await
            }
            Self::UpdateCookie { form: Some(form), .. } => rename_local(shell, form).await,
            Self::UpdateCookie { list: true, .. } => list_cookies(shell, local).await,
            Self::UpdateCookie { delete: Some(force), .. } => {
                if let [root, ..] = &local.control.occupied()?[..] {
                    bail!(
                        "{} holds data, which is of no use without its cookie; Bursar's paths may \
                         change as they are, and `bookieformat -d` deletes both",
                        root.display()
                    );
                }
                let admin = shell.admin().await?;
                admin.check_stopped(&local.id).await?;
                confirm_in(
                    &admin,
                    force.is_some(),
                    &format!("this deletes the cookie of bookie {}", local.id),
                )?;
                release_id(shell, &admin, &local).await
            }
            Self::UpdateCookie { .. } | Self::ExpandStorage => {
                let added =
                    local.control.expand(&local.id, shell.admin().await?.metadata()).await?;
                let sentence = match &added[..] {
                    [] => "The settings name no new directory.".to_owned(),
                    added => format!("Added {} to bookie {}.", join(added), local.id),
                };
                Ok(shell.out.say(&sentence, json!({ "added": added }))?)
            }
        }
    }
}

/// In full, since settings often have relative ones.
fn join(paths: &[PathBuf]) -> String {
    let full = paths.iter().map(|path| std::path::absolute(path).unwrap_or_else(|_| path.clone()));
    Vec::from_iter(full.map(|path| path.display().to_string())).join(", ")
}

async fn check_new(shell: &mut Shell, Local { id, control, .. }: Local) -> Result<()> {
    let (occupied, admin) = (control.occupied()?, shell.admin().await?);
    ensure!(occupied.is_empty(), "there is data in {}; see `bookieformat`", join(&occupied));
    admin.check_stopped(&id).await?;
    let is_new = admin.metadata().cookie(&id).await?.is_none();
    ensure!(is_new, "bookie {id} has a cookie; decommission it, or choose another id");
    let facts = json!({ "bookie": id.as_str(), "new": true });
    Ok(shell.out.say(&format!("Bookie {id} would start as a new one."), facts)?)
}

async fn format(
    shell: &mut Shell,
    local: Local,
    consent: &Consent,
    delete_cookie: bool,
) -> Result<()> {
    let admin = if delete_cookie { shell.admin_if_any().await? } else { None };
    if let Some(admin) = &admin {
        admin.check_stopped(&local.id).await?;
        local.check_id(Some(&admin.metadata().instance_id().await?.unwrap_or_default()))?;
    }
    let owners = local.control.owners()?.into_iter();
    let owners = owners.map(|(bookie, cluster)| format!(" of bookie {bookie} (cluster {cluster})"));
    let (owners, mut wiped) = (Vec::from_iter(owners).join(" and"), Vec::new());
    let agree = |roots: &[PathBuf]| {
        wiped = roots.to_vec();
        consent.obtain(&format!("this deletes the data{owners} in {} for good", join(roots)))
    };
    local.control.format(agree).await?;
    let sentence = match &wiped[..] {
        [] => format!("There is nothing to delete in {}.", join(&roots(&local))),
        wiped => format!("Deleted the data{owners} in {}.", join(wiped)),
    };
    shell.out.say(&sentence, json!({ "wiped": wiped }))?;
    let Some(admin) = admin else { return Ok(()) };
    if wiped.is_empty() && admin.metadata().cookie(&local.id).await?.is_some() {
        let (id, cluster) = (&local.id, admin.metadata().location());
        consent.obtain(&format!("this deletes the cookie of bookie {id} at {cluster}"))?;
    }
    release_id(shell, &admin, &local).await
}

fn roots(local: &Local) -> Vec<PathBuf> {
    [&local.config.journal_dirs[..], &local.config.ledger_dirs].concat()
}

/// Lets a bookie with empty directories start under its id. If they do not even exist, its data may
/// well be elsewhere, and must not be locked out.
async fn release_id(shell: &mut Shell, admin: &Admin, local: &Local) -> Result<()> {
    let (id, roots) = (&local.id, roots(local));
    let (sentence, deleted) = match admin.metadata().cookie(id).await? {
        None => ("It has no cookie.", false),
        Some(cookie)
            if !roots.iter().any(|root| root.exists())
                && admin.first_ledger_on(id).await?.is_some() =>
        {
            ensure!(
                cookie.value.is_bursars(),
                "ledgers name bookie {id}, and none of {} exists; check the working directory, or \
                 use `cookie_delete`",
                join(&roots)
            );
            (
                "Ledgers still name it, so its cookie stays: it starts with or without its data.",
                false,
            )
        }
        Some(_) => ("Its cookie is deleted.", admin.delete_cookie(id).await?),
    };
    Ok(shell.out.say(sentence, json!({ "bookie": id.as_str(), "cookie_deleted": deleted }))?)
}

async fn list_cookies(shell: &mut Shell, Local { id, control, .. }: Local) -> Result<()> {
    let stamps = control.occupied()?.into_iter().map(|root| root.join("current/VERSION"));
    for stamp in stamps.filter(|stamp| stamp.exists()) {
        shell.out.row([("cookie", Cell::text(stamp.display()))])?;
    }
    let admin = shell.admin().await?;
    if admin.metadata().cookie(&id).await?.is_some() {
        let key = format!("{}/cookies/{id}", admin.metadata().location());
        shell.out.row([("cookie", Cell::of(key))])?;
    }
    Ok(())
}
