-- Each step of a data-parallel group, beside those that the other recorded groups take with it.
-- It has no rows for a server with one group.
-- Filled by: groups.group_steps
-- Needs: model
-- Cached: yes
CREATE TABLE group_steps (
    rank BIGINT,           -- The rank.
    step BIGINT,           -- The step.
    dp_group BIGINT,       -- The rank's group, counted among those that are recorded.
    groups BIGINT,         -- Those known to be in that step; null unless they share their experts.
    mean_tokens DOUBLE,    -- Of a group. Unrecorded ones are taken to be like the emptiest.
    fullest_tokens BIGINT  -- Of the recorded group that has most.
)
