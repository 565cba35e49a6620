//! Restores and moves ledgers' copies: auditor, workers, drain and rebalance.
