"""Setting calls up and ending them: offers, ICE, carriers' webhooks and the Realtime routes."""
