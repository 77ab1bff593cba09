showJob();
showFindings();
showConnections();
showQp();
showTimeline();
showTraffic();
showCalls();
startDrawing();
