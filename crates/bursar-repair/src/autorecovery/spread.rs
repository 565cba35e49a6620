//! Finds the few moves that make a fragment follow the placement policy again.

use bursar_client::placement::Adherence;
use bursar_client::{BookieId, LedgerMetadata};

use crate::Obstacle;
use crate::context::Context;
use crate::part::Part;

/// The moves to make, in order. A fragment that cannot be set right is left as it is.
pub(super) async fn plan(
    context: &Context,
    ledger: &LedgerMetadata,
) -> Result<Vec<(Part, BookieId)>, Obstacle> {
    let mut moves = Vec::new();
    for fragment in Part::settled(ledger).chunks(ledger.quorum.ensemble) {
        moves.extend(plan_fragment(context, ledger.clone(), fragment.to_vec()).await?);
    }
    Ok(moves)
}

/// Takes the best single move, again and again, since a wide ensemble may need several.
async fn plan_fragment(
    context: &Context,
    mut ledger: LedgerMetadata,
    mut unmoved: Vec<Part>,
) -> Result<Vec<(Part, BookieId)>, Obstacle> {
    let (client, members) = (&context.client, unmoved[0].ensemble(&ledger).to_vec());
    let (mut standing, mut moves) = (client.standing(&ledger, &members).await?, Vec::new());
    while standing.adherence == Adherence::Broken {
        let (before, mut best) = (standing, None);
        for (index, part) in unmoved.iter().enumerate() {
            let spare = match context.spare_for(&ledger, part, &members).await {
                Err(Obstacle::NoSpare { .. }) => continue,
                spare => spare?,
            };
            let after = client.standing(&ledger, &part.ensemble_with(&ledger, &spare)).await?;
            if after > standing && after.is_as_good_as(&before) {
                (standing, best) = (after, Some((index, spare)));
            }
        }
        let Some((index, spare)) = best else { return Ok(Vec::new()) };
        let part = unmoved.remove(index);
        part.give_to(&mut ledger, &spare);
        moves.push((part, spare));
    }
    Ok(moves)
}
