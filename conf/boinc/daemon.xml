<!-- For <daemons> in the project's config.xml, once for each app, beside the app's validator.
     Put nothing after the script's name: some versions then pass it no arguments at all. -->
<daemon>
    <cmd>script_assimilator --app APP --script gridkit_hook</cmd>
    <output>gridkit_APP.log</output>
    <pid_file>gridkit_APP.pid</pid_file>
    <lock_file>gridkit_APP.lock</lock_file>
</daemon>
