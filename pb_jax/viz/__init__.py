"""Pictures of clouds (`cloud`) and of training runs (`report`), and what both share."""
