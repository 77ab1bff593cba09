showJob();
showFindings();
showConnections();
showTimeline();
showTraffic();
showCalls();
