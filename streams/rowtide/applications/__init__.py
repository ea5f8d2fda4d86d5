"""What the engine knows of applications. rowtide_agents.applications is what they are written with."""
