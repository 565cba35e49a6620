use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow, ensure};

/// Fails unless it is `forced`, or a person at a terminal agrees to the `consequence`. Piped input
/// is never taken for an answer.
pub fn confirm(forced: bool, consequence: &str) -> Result<()> {
    if forced {
        return Ok(());
    }
    ensure!(io::stdin().is_terminal(), "{consequence}; add --force to go ahead");
    let ask = || {
        write!(io::stderr(), "Warning: {consequence}. Go on? [y/N] ")?;
        io::stdin().lines().next().transpose()
    };
    let answer = ask().map_err(|error| anyhow!("cannot ask on the terminal: {error}"))?;
    let agreed = matches!(answer.unwrap_or_default().trim().to_lowercase().as_str(), "y" | "yes");
    ensure!(agreed, "not confirmed, so nothing was changed");
    Ok(())
}
