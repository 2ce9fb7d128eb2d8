"""Message types and their codec. Needs msgspec only."""
